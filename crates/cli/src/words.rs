//! Flags whose value is optional, and may be written either as `--flag=value` or as a separate
//! word.

use std::ffi::OsString;

use clap::{Arg, Command, builder::BoolishValueParser};

/// The truth value that `text` spells, in any letter case.
pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "on" | "yes" => Some(true),
        "false" | "0" | "off" | "no" => Some(false),
        _ => None,
    }
}

/// Lets `flag` stand alone or take a truth value.
pub(crate) fn optionally_valued(flag: Arg) -> Arg {
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

/// Makes a flag a switch that also takes `=false`, so that it can turn off what a spec file turns
/// on.
pub(crate) trait Switch {
    fn switch(self) -> Self;
}

impl Switch for Arg {
    fn switch(self) -> Self {
        optionally_valued(self)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    }
}

/// Rewrites `--causal false` as `--causal=false`, and `--workgroupMapping 0 4` as
/// `--workgroupMapping 0,4`. These flags cannot simply take the next word, because it may be one of
/// rocRoller's verbs.
pub(crate) fn join_values(command: &Command, words: Vec<OsString>) -> Vec<OsString> {
    let is_switch = |word: &OsString| {
        let name = word.to_str().and_then(|word| word.strip_prefix("--"));
        let all = command.get_subcommands().flat_map(|it| it.get_subcommands().chain([it]));
        let mut flags = all.flat_map(Command::get_arguments);
        flags.any(|flag| flag.is_require_equals_set() && flag.get_long() == name)
    };
    let mut joined: Vec<OsString> = Vec::new();
    for word in words {
        let text = word.to_str().unwrap_or_default();
        match &mut joined[..] {
            [.., flag] if boolean(text).is_some() && is_switch(flag) => {
                flag.push(format!("={text}"))
            }
            [.., flag, first] if flag == "--workgroupMapping" && text.parse::<i32>().is_ok() => {
                first.push(format!(",{text}"));
            }
            _ => joined.push(word),
        }
    }
    joined
}
