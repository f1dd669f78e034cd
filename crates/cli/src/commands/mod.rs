//! The subcommands, one file each: an `Arguments` struct, and a `run` that returns an `Outcome`.

mod asm;
mod attention;
mod check;
mod decode;
mod devices;
mod fix;
mod gemm;
mod lds;
mod moe;
mod norm;
mod rules;
mod run;
mod select;
mod selftest;
mod targets;
mod tune;

use clap::Args;

use crate::output::Outcome;

macro_rules! commands {
    ($($name:literal: $variant:ident($arguments:ty) => $run:path,)*) => {
        #[derive(clap::Subcommand)]
        pub(crate) enum Command {
            $(#[command(name = $name)] $variant(Box<$arguments>),)*
        }

        impl Command {
            /// The flags of the subcommand with this name.
            pub(crate) fn named(name: &str) -> Option<clap::Command> {
                match name {
                    $($name => Some(<$arguments>::augment_args(clap::Command::new($name))),)*
                    _ => None,
                }
            }

            pub(crate) fn run(self) -> anyhow::Result<Outcome> {
                crate::files::forget_inputs();
                match self {
                    $(Self::$variant(arguments) => $run(*arguments),)*
                }
            }
        }
    };
}

commands! {
    "gemm": Gemm(gemm::Arguments) => gemm::run,
    "moe": Moe(moe::Arguments) => moe::run,
    "attention": Attention(attention::Arguments) => attention::run,
    "decode": Decode(decode::Arguments) => decode::run,
    "softmax": Softmax(norm::Softmax) => norm::softmax,
    "rmsnorm": Rmsnorm(norm::RmsNorm) => norm::rmsnorm,
    "tune": Tune(tune::Arguments) => tune::run,
    "select": Select(select::Arguments) => select::run,
    "run": Run(run::Arguments) => run::run,
    "check": Check(check::Arguments) => check::run,
    "fix": Fix(fix::Arguments) => fix::run,
    "rules": Rules(rules::Arguments) => rules::run,
    "asm": Asm(asm::Arguments) => asm::run,
    "lds": Lds(lds::Arguments) => lds::run,
    "targets": Targets(targets::Arguments) => targets::run,
    "devices": Devices(devices::Arguments) => devices::run,
    "selftest": Selftest(selftest::Arguments) => selftest::run,
}
