//! The `datafusion-pinot` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    datafusion_pinot_cli::exit_code(datafusion_pinot_cli::run())
}
