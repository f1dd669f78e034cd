//! The passes, which rewrite a [`Kernel`] one after another.

mod accumulate;
mod bypass;
mod convert;
mod direct;
mod fences;
mod guards;
mod hoist;
mod idling;
mod layouts;
mod products;
mod renumbering;
mod scales;
mod share;
mod skew;
mod split;
mod stage;
mod swizzle;
mod transposes;

use super::Kernel;
use crate::{Error, Mapping, Result, pipeline};

/// What has been given up because registers or LDS ran out. Each gives up what the one before did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Backoff {
    Nothing,
    /// The scalars that stay in SGPRs through a loop so that the kernel is shorter.
    Brevity,
    /// Arguments loaded early.
    Arguments,
    /// Second sets of fragments, and values computed ahead of their use.
    SpareRegisters,
    /// All overlap of iterations but for copying tiles to LDS, which takes no more registers than
    /// a plain loop does.
    Overlap,
}

/// What the passes are told besides the kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mapping: Mapping,
    pub(crate) backoff: Backoff,
}

macro_rules! passes {
    ($($(#[$doc:meta])* $pass:ident = $name:literal => $run:path,)*) => {
        /// In the order in which they run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Pass {
            $($(#[$doc])* $pass,)*
        }

        impl Pass {
            pub(crate) const ALL: &[Self] = &[$(Self::$pass),*];

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$pass => $name,)*
                }
            }

            fn rewrite(self, kernel: &mut Kernel, settings: &Settings) -> Result<()> {
                match self {
                    $(Self::$pass => $run(kernel, settings),)*
                }
            }
        }
    };
}

passes! {
    /// Removes what nothing reads.
    Prune = "prune" => prune,
    /// Turns loads round in place of the operands that are computed from them.
    Transposes = "transposes" => transposes::run,
    /// Joins each product with the running sum that it is added to.
    Accumulate = "accumulate" => accumulate::run,
    /// Moves small loads that never change out of loops.
    Hoist = "hoist" => hoist::run,
    /// Lets waves branch round work on a tile that a condition makes void.
    Guards = "guards" => guards::run,
    /// Lets a product run an iteration ahead of one that depends on it.
    Skew = "skew" => skew::run,
    /// Chooses each product's instruction, and the layouts that this needs.
    Products = "products" => products::run,
    /// Routes loaded operands through LDS, unless each wave can load its own.
    Stage = "stage" => stage::run,
    /// Gives every other tile a layout.
    Layouts = "layouts" => layouts::run,
    /// Keeps accesses in program order, and leaves loads to their readers where that allows.
    Fences = "fences" => fences::run,
    /// Converts tiles that are read in another layout than their own.
    Convert = "convert" => convert::run,
    /// Chooses the loads that run ahead, and their buffers.
    Prefetch = "prefetch" => pipeline::prefetch,
    /// Arranges tiles in LDS against bank conflicts.
    Swizzle = "swizzle" => swizzle::run,
    /// Computes once the tiles that several operations of a pipelined loop evaluate.
    Share = "share" => share::run,
    /// Splits operands into fragments, and decides whose registers each result takes.
    Split = "split" => split::run,
    /// Orders the parts of the operations around the matrix instructions.
    Schedule = "schedule" => pipeline::schedule,
}

impl Pass {
    pub(crate) fn named(name: &str) -> Result<Self> {
        let pass = Self::ALL.iter().copied().find(|pass| pass.name() == name);
        pass.ok_or_else(|| Error::unsupported(format!("there is no pass `{name}`")))
    }

    /// Runs the pass and, in a build with debug assertions, the verifier.
    pub(crate) fn run(self, kernel: &mut Kernel, settings: &Settings) -> Result<()> {
        self.rewrite(kernel, settings)?;
        if cfg!(debug_assertions) { kernel.verify(self) } else { Ok(()) }
    }
}

fn prune(kernel: &mut Kernel, _: &Settings) -> Result<()> {
    kernel.remove_dead_ops();
    Ok(())
}
