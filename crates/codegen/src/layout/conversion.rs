//! How elements get from one layout to another.

use super::{Digit, Digits, Layout, REGISTER, WAVE, bits};
use crate::graph::Reindexing;

/// The most selects or lane exchanges for each thread that beat two barriers and a trip through LDS.
const MOST_MOVES: u32 = 32;

/// The cheapest way between two layouts of a tile.
///
/// The layouts that two of them hold say where each element comes from. Their axes are
/// [`REGISTER`] and [`LANE`](super::LANE) of the old layout.
#[derive(Debug)]
pub(crate) enum Route {
    /// Each thread has its elements already, and registers are only renamed.
    None,
    /// Each thread has them among others, and picks by its own index.
    WithinLane(Layout),
    AcrossLanes(Layout),
    ThroughLds,
}

impl Layout {
    pub(crate) fn route_to(&self, to: &Self) -> Route {
        if self.same_threads(to) {
            return Route::None;
        }
        let sources = self.inverse().and_then(|inverse| to.then(&inverse));
        let Some(sources) = sources.filter(|_| keeps(self.waves(), to.waves())) else {
            return Route::ThroughLds;
        };
        let sources = sources
            .map(|digit| if digit.axis == WAVE { Digit::replicas(digit.size) } else { digit });
        let moves = to.len() * sources.register_choices().len() as u32;
        match keeps(self.lanes(), to.lanes()) {
            true if moves - to.len() <= MOST_MOVES => Route::WithinLane(sources),
            false if moves <= MOST_MOVES => Route::AcrossLanes(sources),
            _ => Route::ThroughLds,
        }
    }

    /// For the layout of a [`Route`]: the registers from which threads take their first element.
    pub(crate) fn register_choices(&self) -> Vec<u32> {
        let threads = self.lanes().iter().chain(self.waves());
        let choices = super::positions(threads.filter(|digit| digit.moves_along(REGISTER)));
        choices.into_iter().map(|choice| choice[REGISTER]).collect()
    }

    /// If each thread of `source` holds what `reindexing` gives it in this layout, and all threads
    /// hold it in the same registers: those registers.
    pub(crate) fn renaming(&self, source: &Self, reindexing: Reindexing) -> Option<Vec<u32>> {
        let (axis, mut starts) = (reindexing.axis, Vec::new());
        // Threads that start alike along the axis must do so in the source too, so one stands for all.
        let mut known = vec![None; self.cover()[axis] as usize];
        for (own, theirs) in self.thread_origins().into_iter().zip(source.thread_origins()) {
            let earlier = known[own[axis] as usize].replace(theirs[axis]);
            if own[1 - axis] != theirs[1 - axis] || earlier.is_some_and(|it| it != theirs[axis]) {
                return None;
            }
            if earlier.is_none() {
                starts.push((own, theirs));
            }
        }
        let register = |index| {
            let offset = self.offset(index);
            let register = source.index_of(reindexing.source_of(offset));
            let held = source.offset(register);
            let sum = |a: [u32; 2], b: [u32; 2]| [a[0] + b[0], a[1] + b[1]];
            let agrees =
                |&(own, theirs)| reindexing.source_of(sum(own, offset)) == sum(theirs, held);
            starts.iter().all(agrees).then_some(register)
        };
        (0..self.len()).map(register).collect()
    }

    /// A layout of the source from which `reindexing` probably gives this one by renaming.
    pub(crate) fn before(&self, reindexing: Reindexing) -> Option<Self> {
        let Reindexing { axis, repeat, period, .. } = reindexing;
        let cover = self.cover();
        let mut coordinates =
            [0, 1].map(|axis| Digits::from_elem(Digit::new(cover[axis], axis, 1), 1));
        let wraps = Digit::replicas(cover[axis].div_ceil(repeat * period));
        coordinates[axis] =
            [Digit::replicas(repeat), Digit::new(period, axis, 1), wraps][..].into();
        let source = self.then(&Self::of_coordinates(coordinates))?.map(|digit| digit);
        (source.cover()[axis] >= period).then_some(source)
    }

    /// Likewise a layout of the result, which has `length` along the axis, from this one.
    pub(crate) fn after(&self, reindexing: Reindexing, length: u32) -> Option<Self> {
        let Reindexing { axis, repeat, .. } = reindexing;
        let stretched = self.map(|digit| match digit.axis == axis {
            true => Digit { stride: digit.stride * repeat, ..digit },
            false => digit,
        });
        let cover = self.cover()[axis] * repeat;
        let (repeats, wraps) =
            (Digit::new(repeat, axis, 1), Digit::new(length / cover, axis, cover));
        let shortened = stretched.registers().iter().map(|&digit| match digit.axis == axis {
            true => Digit { size: digit.size.min(length / digit.stride), ..digit },
            false => digit,
        });
        let result =
            stretched.with(REGISTER, [repeats].into_iter().chain(shortened).chain([wraps]));
        (result.cover()[axis] == length && result.inverse().is_some()).then_some(result)
    }
}

/// Whether every digit of `from` that tells elements apart is in the same place in `to`.
fn keeps(from: &[Digit], to: &[Digit]) -> bool {
    let placed = |digits| {
        bits(digits)
            .scan(1, |below, digit| Some((std::mem::replace(below, *below * digit.size), digit)))
    };
    placed(from).all(|own| own.1.stride == 0 || placed(to).any(|theirs| theirs == own))
}
