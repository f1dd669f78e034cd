//! Which rules `check` and `fix` apply.

use gpu_arch::{Rule, RuleName};

use crate::Strictness;

/// The settings of [`check`](crate::check) and [`fix`](crate::fix). A [`Strictness`] converts to it.
#[derive(Clone, Debug, Default)]
pub struct CheckOptions {
    pub(crate) strictness: Strictness,
    allowed: Vec<RuleName>,
}

impl From<Strictness> for CheckOptions {
    fn from(strictness: Strictness) -> Self {
        Self { strictness, allowed: Vec::new() }
    }
}

impl CheckOptions {
    /// Neither reports nor mends breaches of the rules with these names.
    #[must_use]
    pub fn allow(mut self, names: impl IntoIterator<Item = RuleName>) -> Self {
        self.allowed.extend(names);
        self
    }

    pub(crate) fn applies(&self, rule: Rule) -> bool {
        !self.allowed.iter().any(|name| name.names(rule))
    }

    pub(crate) fn allows_any(&self) -> bool {
        !self.allowed.is_empty()
    }

    pub(crate) fn is_cautious(&self) -> bool {
        self.strictness == Strictness::Cautious
    }
}
