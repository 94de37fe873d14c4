fn main() -> std::process::ExitCode {
    engine::main::<cassandra_cdc::Cli>()
}
