fn main() -> std::process::ExitCode {
    engine::main::<csv_to_sstable::CsvToSstable>()
}
