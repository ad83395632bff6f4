fn main() -> std::process::ExitCode {
    midwatch::ui::main()
}
