fn main() -> std::process::ExitCode {
    engine::main::<bigtable_backup::BigtableBackup>()
}
