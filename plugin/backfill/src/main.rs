fn main() -> std::process::ExitCode {
    cassandra_cdc::main()
}
