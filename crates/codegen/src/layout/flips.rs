//! XOR swizzles in which each bit of a line's number flips address bits of its own.
//!
//! `ldsmodel` moves one field of the line's number onto one field of the byte. That is not enough
//! where writes and reads step through the lines by different strides, or where a line is shorter
//! than a row of banks. With lines of 64 bytes, writes to the lines 0, 4, 8 and 12 all fall in the
//! first half of the banks. If bit 2 of the line flips bit 6 of the address, the lines 4 and 12 swap
//! places with 5 and 13, and use the other half.
//!
//! A bit flips only address bits that are worth less than itself, so no two bytes meet.

/// The bits of a line's number that can steer.
const LINE_BITS: u32 = 8;

/// For each bit of a line's number, the bits of the address that it flips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flips(pub(crate) [u8; LINE_BITS as usize]);

impl Flips {
    pub(crate) fn is_none(self) -> bool {
        self == Self::default()
    }

    /// Each bit of a line that steers, with the address bits that it flips.
    pub(super) fn by_bit(self) -> impl Iterator<Item = (u32, u32)> {
        (0..LINE_BITS).zip(self.0.map(u32::from)).filter(|&(_, flipped)| flipped > 0)
    }

    /// The address bits that are flipped in `line`.
    pub(crate) fn of(self, line: u32) -> u32 {
        let (mut left, mut all) = (line % (1 << LINE_BITS), 0);
        while left > 0 {
            all ^= self.0[left.trailing_zeros() as usize];
            left &= left - 1;
        }
        all.into()
    }

    /// The lines after which they repeat.
    pub(crate) fn period(self) -> u32 {
        self.by_bit().last().map_or(1, |(bit, _)| 2 << bit)
    }

    /// The aligned bytes within which they move data.
    pub(crate) fn span(self) -> u32 {
        (self.by_bit().fold(0, |all, (_, flipped)| all | flipped) + 1).next_power_of_two()
    }

    /// The same as an XOR of terms. Each is the line's bits in `mask`, shifted left by `shift`.
    pub(crate) fn terms(self) -> impl Iterator<Item = Term> {
        // The lowest shift takes the highest bit of a line to bit 0.
        let (lowest, mut masks) = (1 - LINE_BITS as i32, [0; (LINE_BITS + u8::BITS - 1) as usize]);
        for (bit, flipped) in self.by_bit() {
            for place in (0..u8::BITS).filter(|place| flipped >> place & 1 == 1) {
                masks[(place + LINE_BITS - 1 - bit) as usize] |= 1 << bit;
            }
        }
        let terms = masks.into_iter().zip(lowest..).map(|(mask, shift)| Term { mask, shift });
        terms.filter(|term| term.mask > 0)
    }

    /// The flips under which `phases` conflict least. Each of a line's bits may flip a multiple of
    /// `unit` that is below its `reach`.
    ///
    /// Each bit in turn takes its best value. That can end where no single change helps, so the bits
    /// are also tried from the highest down.
    pub(super) fn search(phases: &[Phase], unit: u32, reach: impl Fn(u32) -> u32) -> Self {
        let steps = phases.iter().flat_map(|phase| &phase.steps);
        let steering = steps.fold(0, |all, step| all | step.line);
        let bits = (0..LINE_BITS).filter(|bit| steering >> bit & 1 == 1);
        let conflicts =
            |flips: &Self| phases.iter().map(|phase| phase.conflicts(*flips)).sum::<u64>();
        let improve = |best: Self, bit: u32| {
            let with = |flipped: u32| {
                let mut tried = best;
                tried.0[bit as usize] = flipped as u8;
                tried
            };
            let values = (0..reach(bit).min(1 << u8::BITS)).step_by(unit as usize);
            values.map(with).min_by_key(conflicts).unwrap_or(best)
        };
        let upwards = bits.clone().fold(Self::default(), improve);
        if conflicts(&upwards) == 0 {
            return upwards;
        }
        let downwards = bits.clone().rev().fold(Self::default(), improve);
        [upwards, downwards]
            .map(|start| bits.clone().fold(start, improve))
            .into_iter()
            .min_by_key(conflicts)
            .unwrap_or(upwards)
    }
}

/// The lanes of an access that the LDS serves together.
///
/// They are all the combinations of a few steps, and the bank of each is the XOR of what its steps do
/// to the bank. So each step that the others can undo doubles the lanes that meet in a bank.
pub(super) struct Phase {
    pub(super) steps: Vec<Step>,
    /// The bits of an address that tell this access's banks apart.
    pub(super) bank_bits: u32,
    /// How many such phases a wave has.
    pub(super) count: u32,
}

/// The bits in which two lanes' lines differ, and those in which their plain addresses do.
pub(super) struct Step {
    pub(super) line: u32,
    pub(super) address: u32,
}

impl Phase {
    fn conflicts(&self, flips: Flips) -> u64 {
        // Gaussian elimination, with one row for each leading bit.
        let (mut rows, mut depth) = ([0; u32::BITS as usize], 1);
        for step in &self.steps {
            let mut banks = (step.address ^ flips.of(step.line)) & self.bank_bits;
            while banks > 0 && rows[banks.ilog2() as usize] > 0 {
                banks ^= rows[banks.ilog2() as usize];
            }
            match banks.checked_ilog2() {
                Some(leading) => rows[leading as usize] = banks,
                None => depth *= 2,
            }
        }
        u64::from(self.count) * (depth - 1)
    }
}

/// A part of [`Flips`] that one mask and one shift compute.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub(crate) mask: u32,
    pub(crate) shift: i32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terms_add_up_to_the_flips() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let flips = Flips(std::array::from_fn(|_| rng.u8(..) & rng.u8(..)));
            for line in 0..300 {
                let placed = |Term { mask, shift }| ((line & mask) << (shift + 8)) >> 8;
                assert_eq!(flips.terms().map(placed).fold(0, |all, it| all ^ it), flips.of(line));
            }
        }
    }
}
