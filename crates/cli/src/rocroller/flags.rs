//! rocRoller's settings as command-line flags.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command};

use super::{Form, Solution, boolean, known};

/// `--scheduler` is one of our own flags, and takes rocRoller's names too.
fn flags() -> impl Iterator<Item = (&'static str, Form)> {
    known().filter(|&(name, _)| name != "scheduler")
}

impl clap::Args for Solution {
    fn augment_args(command: Command) -> Command {
        command.args(flags().map(|(name, form)| {
            let flag = Arg::new(name).long(name).hide(true);
            match form {
                Form::Valued => flag.allow_hyphen_values(true),
                Form::Switch => {
                    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
                }
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Solution {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            flags().filter_map(|(name, _)| Some((name, matches.get_one::<String>(name)?.clone())));
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

/// Rewrites `--prefetch false` as `--prefetch=false`. A switch cannot simply take the next word,
/// which may be a verb.
pub(crate) fn join_switch_values(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_switch = |word: &OsString| {
        let name = word.to_str().and_then(|word| word.strip_prefix("--"));
        name.is_some_and(|name| flags().any(|flag| flag == (name, Form::Switch)))
    };
    let mut joined: Vec<OsString> = Vec::new();
    for word in words {
        match joined.last_mut() {
            Some(last) if is_switch(last) && word.to_str().and_then(boolean).is_some() => {
                last.push("=");
                last.push(word);
            }
            _ => joined.push(word),
        }
    }
    joined
}
