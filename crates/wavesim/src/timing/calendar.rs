//! When each wave of a compute unit next tries to issue.

/// A set of waves, with a bit for each slot.
pub(super) type Slots = u64;

/// Times and the waves that are due at them, latest first. Most new entries belong near the end.
#[derive(Default)]
pub(super) struct Calendar(Vec<(u64, Slots)>);

impl Calendar {
    #[inline]
    pub(super) fn add(&mut self, time: u64, slots: Slots) {
        match self.0.iter().rposition(|&(other, _)| other >= time) {
            Some(at) if self.0[at].0 == time => self.0[at].1 |= slots,
            later => self.0.insert(later.map_or(0, |at| at + 1), (time, slots)),
        }
    }

    /// Removes the earliest time.
    pub(super) fn take_next(&mut self) -> Option<(u64, Slots)> {
        self.0.pop()
    }
}
