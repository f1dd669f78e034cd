//! Per-kernel settings.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, Weights};

/// Defines an enum that is spelled by name in flags and files, in any letter case and with or
/// without dashes.
macro_rules! named_choice {
    ($(#[$doc:meta])* $name:ident, $what:literal {
        $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every choice.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Its name in flags and files.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                position(text, $what, &[$($text),*]).map(|index| Self::ALL[index])
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(choice: $name) -> Self {
                choice.to_string()
            }
        }
    };
}

fn position(text: &str, what: &str, names: &[&str]) -> Result<usize, Error> {
    let letters = |text: &str| text.trim().replace(['-', '_'], "").to_ascii_lowercase();
    names.iter().position(|name| letters(name) == letters(text)).ok_or_else(|| {
        Error::unsupported(format!("unknown {what} `{text}`; use one of {}", names.join(", ")))
    })
}

named_choice! {
    /// How the engine picks among the instructions that are ready.
    Scheduler, "scheduler" {
        /// Source order.
        Sequential = "sequential",
        /// One instruction from each stream in turn.
        RoundRobin = "round-robin",
        /// A seeded pick among the streams.
        Random = "random",
        /// The same stream while it costs nothing, and then the cheapest.
        Cooperative = "cooperative",
        /// Always the cheapest.
        #[default]
        Priority = "priority",
    }
}

named_choice! {
    /// How the observers' status of a candidate becomes one number.
    Cost, "cost function" {
        /// Every candidate costs the same.
        Uniform = "uniform",
        /// The nops that it needs.
        MinNops = "min-nops",
        /// Its nops, plus the severity of each wait.
        WaitCntNop = "wait-cnt-nop",
        /// A weighted sum of stalls, waits, register use and instruction kind.
        #[default]
        LinearWeighted = "linear-weighted",
        /// Stalls, nops and ALU kinds only, with the matrix unit's co-execution rules.
        LinearWeightedSimple = "linear-weighted-simple",
        /// The same, with memory latencies that suit Stream-K kernels.
        LinearWeightedSimpleStreamK = "linear-weighted-simple-stream-k",
    }
}

named_choice! {
    /// Which observer predicts LDS stalls.
    DsObserver, "DS observer" {
        /// A fixed latency and queue length.
        Weighted = "weighted",
        /// The bank and queue model, on each instruction's modelled addresses.
        #[default]
        Weightless = "weightless",
    }
}

named_choice! {
    /// What a failed assertion in a kernel does.
    Asserts, "assert mode" {
        /// Assertions emit nothing.
        #[default]
        Off = "off",
        /// `s_trap 2`.
        Trap = "trap",
        /// A store to address zero, for hosts without a trap handler.
        NullStore = "null-store",
    }
}

/// Waits that no dependency calls for, to narrow down a suspected race.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct DebugWaits {
    /// Drain the counters after every load.
    pub after_load: bool,
    /// Drain the counters after every store.
    pub after_store: bool,
    /// Drain the counters before every branch.
    pub before_branch: bool,
    /// Drain the counters before every barrier.
    pub before_barrier: bool,
}

/// The settings of one kernel's generation. Start from `Options::default()` and set fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The scheduling policy.
    pub scheduler: Scheduler,
    /// The cost function of the cooperative and priority policies.
    pub cost: Cost,
    /// Weights to use in place of the cost function's own.
    pub weights: Option<Weights>,
    /// The observer that predicts LDS stalls.
    pub ds_observer: DsObserver,
    /// Seeds the random policy and the context's random numbers.
    pub seed: u64,
    /// Use at most this many SGPRs.
    pub max_sgprs: Option<u32>,
    /// Use at most this many VGPRs.
    pub max_vgprs: Option<u32>,
    /// Use at most this many AGPRs.
    pub max_agprs: Option<u32>,
    /// Take the lowest registers that fit, rather than the best-fitting hole.
    pub first_fit: bool,
    /// Have hardware preload at most this many dwords of arguments.
    pub max_preloaded_dwords: Option<u32>,
    /// Load each argument where it is first asked for, rather than at the kernel's entry.
    pub lazy_arguments: bool,
    /// What a failed assertion does.
    pub asserts: Asserts,
    /// Extra waits.
    pub debug_waits: DebugWaits,
    /// Keep each instruction's status, which the listing shows at its highest verbosity.
    pub keep_statuses: bool,
}
