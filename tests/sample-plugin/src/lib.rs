//! A plugin that misbehaves on request, so that the real ones need no test hooks.

use engine::{Context, Failure, OutputOptions, Tool};

/// Tests the bridge
#[derive(clap::Parser)]
#[command(name = "sample", version)]
struct Sample {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: OutputOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print what arrived
    Echo {
        /// Any text; 100% of it is printed
        #[arg(short, long)]
        text: Option<String>,
        /// A switch
        #[arg(long)]
        loud: bool,
    },
    /// Panic
    Panic,
    /// Wait to be stopped
    Wait {
        /// Go on waiting then
        #[arg(long)]
        stubborn: bool,
    },
}

impl Tool for Sample {
    fn output(&self) -> &OutputOptions {
        &self.output
    }

    async fn run(self, context: Context) -> anyhow::Result<()> {
        match self.command {
            Command::Echo { text, loud } => {
                let greeting = context.client_conf.and_then(|mut entries| entries.remove("greeting"));
                context.console.print(format!("text={text:?} loud={loud} greeting={greeting:?}"));
                Ok(())
            }
            Command::Panic => panic!("as asked"),
            Command::Wait { stubborn } => {
                context.console.print("waiting");
                context.stop.cancelled().await;
                context.console.print("draining");
                if stubborn {
                    std::future::pending::<()>().await;
                }
                Err(Failure::interrupted("stopped as asked"))
            }
        }
    }
}

engine::export_plugin!(Sample);
