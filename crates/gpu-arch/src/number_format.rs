//! Exact conversions between numbers and the bits that encode them.

/// How bits encode a number.
///
/// Everything but a 64-bit integer beyond 2⁵³ decodes exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NumberFormat(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Double,
    Float(Float),
    PowerOfTwo,
    Integer { bits: u32 },
    Unsigned { bits: u32 },
}

/// Sign, exponent and mantissa, above `ignored` low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Float {
    exponent: u32,
    mantissa: u32,
    ignored: u32,
    specials: Specials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Specials {
    /// The top exponent holds infinities and NaNs.
    Ieee,
    /// All ones is NaN.
    NanOnly,
    /// Negative zero's pattern is NaN, and the bias is one higher.
    Fnuz,
    /// Every pattern is a finite number.
    None,
}

const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Float {
    const fn bias(self) -> i32 {
        (1 << (self.exponent - 1)) - 1 + matches!(self.specials, Specials::Fnuz) as i32
    }

    const fn sign(self) -> u64 {
        1 << (self.exponent + self.mantissa)
    }

    const fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign() - (1 << self.mantissa) - 1,
            Specials::NanOnly => self.sign() - 2,
            Specials::Fnuz | Specials::None => self.sign() - 1,
        }
    }

    const fn nan(self) -> Option<u64> {
        match self.specials {
            Specials::Ieee => Some((self.largest() + 1) | 1 << (self.mantissa - 1)),
            Specials::NanOnly => Some(self.sign() - 1),
            Specials::Fnuz => Some(self.sign()),
            Specials::None => None,
        }
    }

    #[inline]
    fn decode(self, bits: u64) -> f64 {
        let (negative, magnitude) = (bits & self.sign() != 0, bits & (self.sign() - 1));
        let value = if magnitude > self.largest() {
            let infinite = self.specials == Specials::Ieee && magnitude == self.largest() + 1;
            if infinite { f64::INFINITY } else { f64::NAN }
        } else if self.specials == Specials::Fnuz && negative && magnitude == 0 {
            f64::NAN
        } else {
            // Subnormals share the lowest exponent and lack the leading one.
            let exponent = (magnitude >> self.mantissa).max(1);
            let significand = magnitude - ((exponent - 1) << self.mantissa);
            significand as f64 * power_of_two(exponent as i32 - self.bias() - self.mantissa as i32)
        };
        if negative { -value } else { value }
    }

    #[inline]
    fn encode(self, value: f64) -> u64 {
        if value.is_nan() {
            return self.nan().unwrap_or(self.largest());
        }
        let lowest = 1 - self.bias();
        let size = value.abs().min(power_of_two(200));
        let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(lowest);
        // Adding 2⁵² rounds to a whole number, ties to even, without a call to the C library.
        let shifted = size * power_of_two(self.mantissa as i32 - exponent) + power_of_two(52);
        let significand = shifted.to_bits() - power_of_two(52).to_bits();
        // A significand that rounds up to 2.0 carries into the exponent.
        let magnitude = (((exponent - lowest) as u64) << self.mantissa) + significand;
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        match self.specials {
            Specials::Fnuz if magnitude == 0 => 0,
            Specials::Fnuz if magnitude > self.largest() => self.sign(),
            Specials::None => sign | magnitude.min(self.largest()),
            _ => sign | magnitude.min(self.largest() + 1),
        }
    }
}

impl NumberFormat {
    /// IEEE double precision.
    pub const F64: Self = Self(Kind::Double);
    /// IEEE single precision.
    pub const F32: Self = Self::float(8, 23, Specials::Ieee);
    /// Single precision whose low 13 bits are not read.
    pub const XF32: Self = Self(Kind::Float(Float {
        exponent: 8,
        mantissa: 10,
        ignored: 13,
        specials: Specials::Ieee,
    }));
    /// IEEE half precision.
    pub const F16: Self = Self::float(5, 10, Specials::Ieee);
    /// bfloat16.
    pub const BF16: Self = Self::float(8, 7, Specials::Ieee);
    /// OCP fp8.
    pub const E4M3: Self = Self::float(4, 3, Specials::NanOnly);
    /// OCP bf8.
    pub const E5M2: Self = Self::float(5, 2, Specials::Ieee);
    /// gfx942's fp8.
    pub const E4M3_FNUZ: Self = Self::float(4, 3, Specials::Fnuz);
    /// gfx942's bf8.
    pub const E5M2_FNUZ: Self = Self::float(5, 2, Specials::Fnuz);
    /// OCP fp6.
    pub const E2M3: Self = Self::float(2, 3, Specials::None);
    /// OCP bf6.
    pub const E3M2: Self = Self::float(3, 2, Specials::None);
    /// OCP fp4.
    pub const E2M1: Self = Self::float(2, 1, Specials::None);
    /// OCP block scale: 2^(bits - 127), with 0xFF for NaN.
    pub const E8M0: Self = Self(Kind::PowerOfTwo);

    const fn float(exponent: u32, mantissa: u32, specials: Specials) -> Self {
        Self(Kind::Float(Float { exponent, mantissa, ignored: 0, specials }))
    }

    pub(crate) const fn integer(bits: u32) -> Self {
        Self(Kind::Integer { bits })
    }

    pub(crate) const fn unsigned(bits: u32) -> Self {
        Self(Kind::Unsigned { bits })
    }

    /// The width of one encoded number.
    pub const fn bits(self) -> u32 {
        match self.0 {
            Kind::Double => 64,
            Kind::Float(float) => 1 + float.exponent + float.mantissa + float.ignored,
            Kind::PowerOfTwo => 8,
            Kind::Integer { bits } | Kind::Unsigned { bits } => bits,
        }
    }

    /// The number that the low [`bits`](Self::bits) of `bits` encode.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self.0 {
            Kind::Double => f64::from_bits(bits),
            Kind::Float(float) => float.decode(bits >> float.ignored),
            Kind::PowerOfTwo if bits as u8 == 0xFF => f64::NAN,
            Kind::PowerOfTwo => power_of_two(i32::from(bits as u8) - 127),
            Kind::Integer { bits: width } => ((bits << (64 - width)) as i64 >> (64 - width)) as f64,
            Kind::Unsigned { bits: width } => (bits & u64::MAX >> (64 - width)) as f64,
        }
    }

    /// The encoding nearest to `value`, ties to even.
    ///
    /// Overflow gives infinity, or else NaN, or else the largest number, whichever the format has.
    /// E8M0 rounds down and saturates.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        match self.0 {
            Kind::Double => value.to_bits(),
            Kind::Float(float) => float.encode(value) << float.ignored,
            Kind::PowerOfTwo if value.is_nan() => 0xFF,
            Kind::PowerOfTwo => (value.abs().to_bits() >> 52).saturating_sub(1023 - 127).min(254),
            Kind::Integer { bits } => {
                let largest = i64::MAX >> (64 - bits);
                let whole = (value.round_ties_even() as i64).clamp(-largest - 1, largest);
                whole as u64 & (u64::MAX >> (64 - bits))
            }
            Kind::Unsigned { .. } => value.round_ties_even().min(self.max()) as u64,
        }
    }

    /// `value` after a trip through this format.
    #[inline]
    pub fn round(self, value: f64) -> f64 {
        self.decode(self.encode(value))
    }

    /// The largest finite number.
    pub fn max(self) -> f64 {
        match self.0 {
            Kind::Double => f64::MAX,
            Kind::Float(float) => float.decode(float.largest()),
            Kind::PowerOfTwo => power_of_two(127),
            Kind::Integer { bits } => (i64::MAX >> (64 - bits)) as f64,
            Kind::Unsigned { bits } => (u64::MAX >> (64 - bits)) as f64,
        }
    }

    /// The gap between neighbouring numbers in the binade of `value`.
    pub fn spacing(self, value: f64) -> f64 {
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        match self.0 {
            Kind::Double => value.abs().next_up() - value.abs(),
            Kind::Float(float) => {
                power_of_two(exponent.max(1 - float.bias()) - float.mantissa as i32)
            }
            Kind::PowerOfTwo => power_of_two(exponent.max(-127)),
            Kind::Integer { .. } | Kind::Unsigned { .. } => 1.0,
        }
    }

    /// An encoding of NaN, if the format has one.
    pub fn nan(self) -> Option<u64> {
        let bits = self.encode(f64::NAN);
        self.decode(bits).is_nan().then_some(bits)
    }
}

#[cfg(test)]
mod tests {
    use super::NumberFormat as F;

    const SMALL: [F; 10] = [
        F::F16,
        F::BF16,
        F::E4M3,
        F::E5M2,
        F::E4M3_FNUZ,
        F::E5M2_FNUZ,
        F::E2M3,
        F::E3M2,
        F::E2M1,
        F::E8M0,
    ];

    /// The figures are those of the CDNA3 and CDNA4 manuals and the OCP MX specification.
    #[test]
    fn extremes_match_the_specifications() {
        for (format, max, least) in [
            (F::F16, 65504.0, -24),
            (F::E4M3, 448.0, -9),
            (F::E5M2, 57344.0, -16),
            (F::E4M3_FNUZ, 240.0, -10),
            (F::E5M2_FNUZ, 57344.0, -17),
            (F::E2M3, 7.5, -3),
            (F::E3M2, 28.0, -4),
            (F::E2M1, 6.0, -1),
        ] {
            assert_eq!((format.max(), format.decode(1)), (max, 2f64.powi(least)), "{format:?}");
            assert_eq!(format.spacing(0.0), format.decode(1));
        }
        assert_eq!((F::E8M0.decode(127), F::E8M0.decode(130)), (1.0, 8.0));
    }

    #[test]
    fn every_pattern_survives_a_round_trip() {
        for format in SMALL {
            for bits in (0..1 << format.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits, "{format:?}");
            }
        }
    }

    #[test]
    fn single_precision_rounds_as_the_host_does() {
        let mut bits = 1u64;
        for _ in 0..100_000 {
            bits = bits.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            // Exponents around f32's range, and few enough mantissa bits to meet ties.
            let value =
                f64::from_bits(bits & 0x800F_FFFF_F800_0000 | (860 + (bits >> 20) % 300) << 52);
            assert_eq!(F::F32.encode(value), u64::from((value as f32).to_bits()), "{value:e}");
            assert_eq!(F::F32.round(value), f64::from(value as f32));
        }
    }

    #[test]
    fn overflow_and_specials_follow_the_format() {
        assert_eq!(F::F16.encode(65520.0), 0x7C00);
        assert_eq!((F::E4M3.encode(464.0), F::E4M3.encode(-465.0)), (0x7E, 0xFF));
        assert_eq!((F::E4M3_FNUZ.encode(1e3), F::E4M3_FNUZ.encode(-0.0)), (0x80, 0));
        assert_eq!((F::E2M1.round(-100.0), F::E2M1.round(2.5), F::E2M1.nan()), (-6.0, 2.0, None));
        assert_eq!((F::integer(8).encode(-300.0), F::integer(8).decode(0xFF)), (0x80, -1.0));
        assert_eq!(F::XF32.decode(0x3F80_3FFF), 1.0 + 2f64.powi(-10));
    }
}
