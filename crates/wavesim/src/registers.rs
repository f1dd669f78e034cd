//! One wave's registers, with a shadow bit for every bit that nothing has defined.

use isa::Register;

/// The most lanes that a wave has.
pub(crate) const LANES: usize = 64;

/// One vector register.
pub(crate) type Row = [u32; LANES];

/// Scalar registers are indexed by their operand code, which is below this.
pub(crate) const SCALARS: usize = 256;

pub(crate) const TTMP: usize = 108;
pub(crate) const VCC: usize = Register::VCC.base() as usize;
pub(crate) const M0: usize = Register::M0.base() as usize;
pub(crate) const NULL: usize = Register::NULL.base() as usize;
pub(crate) const EXEC: usize = Register::EXEC.base() as usize;
pub(crate) const SCC: usize = Register::SCC.base() as usize;
pub(crate) const MODE: usize = Register::MODE.base() as usize;

/// What undefined registers and LDS hold: a NaN in every float type of 16 bits or more.
pub(crate) const POISON: u32 = 0x7FFA_7FFA;

/// The lowest `bits` bits, for up to 64.
pub(crate) const fn low_bits(bits: u32) -> u64 {
    if bits >= 64 { u64::MAX } else { (1 << bits) - 1 }
}

/// The lanes in `mask`, lowest first.
pub(crate) fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < LANES).then_some(lane)
    })
}

/// A value, and which of its bits are undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bits {
    pub value: u64,
    pub undefined: u64,
}

impl Bits {
    pub(crate) const fn known(value: u64) -> Self {
        Self { value, undefined: 0 }
    }

    /// Applies a rearrangement of bits to the value and its shadow alike.
    pub(crate) fn map(self, rearrange: impl Fn(u64) -> u64) -> Self {
        Self { value: rearrange(self.value), undefined: rearrange(self.undefined) }
    }

    /// Whether it is certainly zero or certainly not.
    pub(crate) fn zeroness_is_known(self) -> bool {
        self.undefined == 0 || self.value & !self.undefined != 0
    }
}

pub(crate) struct Registers {
    pub lanes: usize,
    scalar: [[u32; 2]; SCALARS],
    vector: Vec<Row>,
    undefined: Vec<Row>,
    /// False only if the register's shadow is all zero, so that the usual case skips it.
    tainted: Vec<bool>,
}

impl Registers {
    /// Registers as a launch finds them. Without `shadow`, every bit counts as defined.
    pub(crate) fn new(lanes: usize, vectors: usize, shadow: bool) -> Self {
        let unset = if shadow { u32::MAX } else { 0 };
        let mut shadow_row = [0; LANES];
        shadow_row[..lanes].fill(unset);
        let mut scalar = [[POISON, unset]; SCALARS];
        scalar[NULL] = [0, 0];
        Self {
            lanes,
            scalar,
            vector: vec![[POISON; LANES]; vectors],
            undefined: vec![shadow_row; vectors],
            tainted: vec![shadow; vectors],
        }
    }

    pub(crate) fn vectors(&self) -> usize {
        self.vector.len()
    }

    pub(crate) fn all_lanes(&self) -> u64 {
        low_bits(self.lanes as u32)
    }

    /// One scalar register, or two if `bits` is above 32.
    #[inline]
    pub(crate) fn scalar(&self, index: usize, bits: u32) -> Bits {
        let low = self.scalar[index];
        let high = if bits > 32 && index != NULL { self.scalar[index + 1] } else { [0; 2] };
        let join = |part: usize| u64::from(low[part]) | u64::from(high[part]) << 32;
        Bits { value: join(0), undefined: join(1) }
    }

    pub(crate) fn sgprs_and_vgprs(&mut self) -> (&mut [[u32; 2]], &mut [Row]) {
        (&mut self.scalar[..TTMP], &mut self.vector)
    }

    pub(crate) fn word(&self, index: usize) -> u32 {
        self.scalar[index][0]
    }

    #[inline]
    pub(crate) fn set_scalar(&mut self, index: usize, bits: u32, new: Bits) {
        if index != NULL {
            self.scalar[index] = [new.value as u32, new.undefined as u32];
            if bits > 32 {
                self.scalar[index + 1] = [(new.value >> 32) as u32, (new.undefined >> 32) as u32];
            }
        }
    }

    pub(crate) fn set_word(&mut self, index: usize, value: u32) {
        self.set_scalar(index, 32, Bits::known(value.into()));
    }

    /// A scalar register or pair that holds one bit per lane.
    #[inline]
    pub(crate) fn lane_mask(&self, index: usize) -> Bits {
        self.scalar(index, self.lanes as u32)
    }

    #[inline]
    pub(crate) fn exec(&self) -> u64 {
        self.lane_mask(EXEC).value
    }

    #[inline]
    pub(crate) fn row(&self, index: usize) -> &Row {
        &self.vector[index]
    }

    /// The register's values, to change without changing which bits are defined.
    #[inline]
    pub(crate) fn values_mut(&mut self, index: usize) -> &mut Row {
        &mut self.vector[index]
    }

    pub(crate) fn rows(&self, first: usize, count: usize) -> &[Row] {
        &self.vector[first..first + count]
    }

    /// The register's undefined bits, if it has any.
    #[inline]
    pub(crate) fn shadow(&self, index: usize) -> Option<&Row> {
        self.tainted[index].then(|| &self.undefined[index])
    }

    /// One lane of one vector register, or of two if `bits` is above 32.
    #[inline]
    pub(crate) fn lane(&self, index: usize, lane: usize, bits: u32) -> Bits {
        let join = |rows: &[Row]| {
            let high = if bits > 32 { rows[index + 1][lane] } else { 0 };
            u64::from(rows[index][lane]) | u64::from(high) << 32
        };
        Bits { value: join(&self.vector), undefined: join(&self.undefined) }
    }

    /// Writes whole dwords in the lanes of `mask`.
    #[inline]
    pub(crate) fn set_row(&mut self, index: usize, mask: u64, new: &Row, shadow: Option<&Row>) {
        if mask == self.all_lanes() && shadow.is_none() {
            self.vector[index] = *new;
            if std::mem::take(&mut self.tainted[index]) {
                self.undefined[index] = [0; LANES];
            }
        } else {
            self.merge_row(index, mask, u32::MAX, new, shadow);
        }
    }

    /// Writes the bits of `field` in the lanes of `mask`.
    pub(crate) fn merge_row(
        &mut self,
        index: usize,
        mask: u64,
        field: u32,
        new: &Row,
        shadow: Option<&Row>,
    ) {
        let mut written = [field; LANES];
        lanes_of(!mask).for_each(|lane| written[lane] = 0);
        let merge = |old: &mut Row, new: &Row| {
            for lane in 0..LANES {
                old[lane] = old[lane] & !written[lane] | new[lane] & written[lane];
            }
        };
        merge(&mut self.vector[index], new);
        if self.tainted[index] || shadow.is_some() {
            merge(&mut self.undefined[index], shadow.unwrap_or(&[0; LANES]));
            self.tainted[index] = self.undefined[index] != [0; LANES];
        }
    }

    /// A digest of every value, to tell whether a loop has changed anything.
    pub(crate) fn fingerprint(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (&self.scalar, &self.vector))
    }
}
