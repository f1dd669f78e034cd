//! Special ways into and out of LDS: direct loads and transposing reads.

use crate::{
    Axis::{Column, Row},
    Family, LaneLayout, Processor,
    lane_layout::DigitRow,
};

/// An LDS read in which each lane fetches from its own address and elements then change lanes.
///
/// It needs a full EXEC mask and naturally aligned addresses.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransposingRead {
    /// The mnemonic, as LLVM prints it.
    pub mnemonic: &'static str,
    /// The width of the elements that move.
    pub element_bits: u32,
    /// Bytes that each lane fetches and receives.
    pub bytes: u32,
    lane: &'static [DigitRow],
    element: &'static [DigitRow],
}

impl TransposingRead {
    /// Where each result comes from: the row is the lane that fetched it, and the column its index
    /// among that lane's elements.
    pub fn sources(&self) -> LaneLayout {
        LaneLayout::new(self.lane, self.element)
    }
}

const fn read(
    mnemonic: &'static str,
    element_bits: u32,
    bytes: u32,
    lane: &'static [DigitRow],
    element: &'static [DigitRow],
) -> TransposingRead {
    TransposingRead { mnemonic, element_bits, bytes, lane, element }
}

const GFX950_READS: &[TransposingRead] = &[
    read("ds_read_b64_tr_b16", 16, 8, &[(4, Column, 1), (4, Row, 1), (4, Row, 16)], &[(4, Row, 4)]),
    read("ds_read_b64_tr_b8", 8, 8, &[(8, Column, 1), (2, Row, 1), (4, Row, 16)], &[(8, Row, 2)]),
    read("ds_read_b96_tr_b6", 6, 12, &[(16, Column, 1), (4, Row, 16)], &[(16, Row, 1)]),
    read("ds_read_b64_tr_b4", 4, 8, &[(16, Column, 1), (4, Row, 16)], &[(16, Row, 1)]),
];

/// The manual does not give the lane order of the 4-bit and 6-bit forms. AMD's simulator (rocjitsu,
/// in ROCm/rocm-systems) and Triton's AMD back end agree on the first. The second is left out.
const GFX1250_READS: &[TransposingRead] = &[
    read("ds_load_tr16_b128", 16, 16, &[(8, Column, 1), (4, Row, 8)], &[(8, Row, 1)]),
    read(
        "ds_load_tr8_b64",
        8,
        8,
        &[(8, Column, 1), (2, Row, 4), (2, Row, 16)],
        &[(4, Row, 1), (2, Row, 8)],
    ),
    read("ds_load_tr4_b64", 4, 8, &[(16, Column, 1), (2, Row, 8)], &[(8, Row, 1), (2, Row, 16)]),
];

/// Loads that write LDS without passing through registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirectToLds {
    /// The sizes, in bytes, that one lane can move, ascending.
    pub widths: &'static [u32],
    /// Each lane gives its LDS address in a VGPR. Otherwise lanes follow one another from M0.
    pub per_lane_address: bool,
}

impl DirectToLds {
    /// The distance in LDS between lanes that follow one another, each moving `width` bytes.
    pub fn lane_stride(&self, width: u32) -> u32 {
        width.next_power_of_two().max(4)
    }
}

impl Processor {
    /// Its transposing LDS reads.
    pub fn transposing_reads(self) -> &'static [TransposingRead] {
        match self.family() {
            Family::Cdna4 => GFX950_READS,
            Family::Cdna5 => GFX1250_READS,
            _ => &[],
        }
    }

    /// The transposing LDS read with this mnemonic.
    pub fn transposing_read(self, mnemonic: &str) -> Option<&'static TransposingRead> {
        self.transposing_reads().iter().find(|read| read.mnemonic == mnemonic)
    }

    /// Its direct-to-LDS loads, if it has any.
    pub fn direct_to_lds(self) -> Option<DirectToLds> {
        let (widths, per_lane_address): (&[u32], _) = match self.family() {
            Family::Cdna1 | Family::Cdna2 | Family::Cdna3 => (&[1, 2, 4], false),
            Family::Cdna4 => (&[1, 2, 4, 12, 16], false),
            Family::Rdna3 | Family::Rdna35 | Family::Rdna4 => return None,
            Family::Cdna5 => (&[1, 4, 8, 16], true),
        };
        Some(DirectToLds { widths, per_lane_address })
    }

    /// The same, if they move 16 bytes for each lane, as loads to registers do. Narrower ones take so
    /// many more instructions that they seldom pay.
    pub fn wide_direct_to_lds(self) -> Option<DirectToLds> {
        self.direct_to_lds().filter(|route| route.widths.contains(&16))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(processor: Processor, mnemonic: &str, source: fn(u32, u32) -> (u32, u32)) {
        let read = processor.transposing_read(mnemonic).unwrap();
        let sources = read.sources();
        for lane in 0..processor.limits().wave_size {
            for element in 0..read.bytes * 8 / read.element_bits {
                assert_eq!(sources.position(lane, element), source(lane, element), "{mnemonic}");
            }
        }
    }

    #[test]
    fn digits_match_the_published_formulas() {
        use Processor::*;
        check(Gfx950, "ds_read_b64_tr_b16", |l, n| ((l & !15) + l / 4 % 4 + 4 * n, l % 4));
        check(Gfx950, "ds_read_b64_tr_b8", |l, n| ((l & !15) + l / 8 % 2 + 2 * n, l % 8));
        check(Gfx950, "ds_read_b96_tr_b6", |l, n| ((l & !15) + n, l % 16));
        check(Gfx1250, "ds_load_tr16_b128", |l, n| ((l & !7) + n, l % 8));
        check(Gfx1250, "ds_load_tr8_b64", |l, n| {
            ((l & !15) + 4 * (l / 8 % 2) + n % 4 + 8 * (n / 4), l % 8)
        });
        check(Gfx1250, "ds_load_tr4_b64", |l, n| (8 * (l / 16) + n % 8 + 16 * (n / 8), l % 16));
    }
}
