//! Refills a single buffer in two halves, where its reads leave no time to refill it whole.
//!
//! Each of the loop's two barriers then frees one half and declares the other ready. A vector is
//! *early* if all that is read of it comes before the second barrier, and *late* if all comes after:
//!
//! ```text
//! READY ─ read early, write late ─ FREE ─ read late, write the next tile's early ─ READY
//! ```
//!
//! That suits a product which takes one operand row by row, as when each tuple of sums is scaled.

use super::{Clock, Timed};
use crate::{
    layout::Footprint,
    tile::{Action, Kernel, Kind, OpId},
};

pub(super) struct Halves {
    /// The time of the second barrier.
    pub(super) free: i64,
    /// By fill and vector.
    pub(super) is_late: Vec<Vec<bool>>,
}

/// The times of the first and the last read of some elements.
#[derive(Clone, Copy)]
struct Span {
    first: i64,
    last: i64,
}

impl Halves {
    /// The halves that leave each write the most time, if there are any. `reads` are all of the
    /// tile's, and follow the barrier at `ready`.
    pub(super) fn find(
        kernel: &Kernel,
        fills: &[OpId],
        reads: &[Timed],
        ready: i64,
        clock: Clock,
    ) -> Option<Self> {
        let spans: Vec<_> = fills.iter().map(|&fill| spans(kernel, fill, reads)).collect();
        let (period, slot) = (clock.period(), |time: i64| time.div_euclid(clock.slot_cycles));
        let latency = i64::from(kernel.processor().timings().allowances.busy_lds);
        let time_for_each = |&free: &i64| {
            let is_late = |span: &Span| slot(span.first) > slot(free);
            let is_early = |span: &Span| slot(span.last) <= slot(free);
            let all = || spans.iter().flatten();
            let late = all().filter(|span| is_late(span)).count() as i64;
            // What a fill is to write is worked out at its first vector.
            let is_valid = all().all(|span| is_late(span) || is_early(span))
                && spans.iter().all(|own| is_early(&own[0]));
            let waiting = all()
                .filter(|span| is_early(span))
                .map(|span| span.last + latency - free)
                .fold(0, i64::max);
            is_valid.then_some(())?;
            Some(
                (free - ready)
                    .checked_div(late)?
                    .min((ready + period - free) / (all().count() as i64 - late))
                    - waiting,
            )
        };
        let times = (slot(ready) + 2..slot(ready + period).min(clock.slots) - 1)
            .map(|slot| slot * clock.slot_cycles);
        let (_, free) = times.filter_map(|free| Some((time_for_each(&free)?, free))).max()?;
        let is_late =
            |own: &Vec<Span>| own.iter().map(|span| slot(span.first) > slot(free)).collect();
        Some(Self { free, is_late: spans.iter().map(is_late).collect() })
    }
}

/// When each vector that `fill` writes is read.
fn spans(kernel: &Kernel, fill: OpId, reads: &[Timed]) -> Vec<Span> {
    let footprint = |&Timed { time, action }: &Timed| {
        let (Action::Part { op, part } | Action::ReadKept { op, part, .. }) = action else {
            return None;
        };
        let Kind::Read(read) = &kernel[op].kind else { return None };
        let (layout, length) = (&read.fetches.layout, read.fragment?);
        (kernel.source(op) == kernel[fill].result())
            .then(|| (time, Footprint::of(layout, part, length)))
    };
    let (reads, writes): (Vec<_>, _) =
        (reads.iter().filter_map(footprint).collect(), kernel.writes(fill));
    let span = |vector| {
        let written = Footprint::of(&writes.layout, vector, writes.length);
        let times = reads.iter().filter(|(_, read)| read.meets(&written)).map(|&(time, _)| time);
        // What nothing reads counts as early.
        let never = i64::from(i32::MIN);
        Span { first: times.clone().min().unwrap_or(never), last: times.max().unwrap_or(never) }
    };
    (0..writes.count()).map(span).collect()
}
