fn main() -> std::process::ExitCode {
    tollgate::run()
}
