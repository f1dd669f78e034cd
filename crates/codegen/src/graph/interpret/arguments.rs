//! What a graph is run on, and the buffers that it leaves.

use fastrand::Rng;
use gpu_arch::{DataType, Processor};
use indexmap::IndexMap;
use isa::{ArgValue, ArgValues};

use super::{
    InterpretError,
    number::{Number, held_format},
};

/// The most elements in one buffer.
const MAX_ELEMENTS: usize = 1 << 24;

/// Values for a graph's arguments, by name.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    scalars: ArgValues,
    buffers: IndexMap<String, Contents>,
    seed: u64,
}

#[derive(Clone, Debug)]
enum Contents {
    Given(Vec<f64>),
    Random(usize),
}

impl Arguments {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// These with a scalar set.
    #[must_use]
    pub fn with(self, name: &str, value: impl Into<ArgValue>) -> Self {
        Self { scalars: self.scalars.with(name, value), ..self }
    }

    /// These with a pointer to `values`, each rounded to the pointer's type.
    #[must_use]
    pub fn with_buffer(mut self, name: &str, values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter().take(MAX_ELEMENTS + 1).collect();
        self.buffers.insert(name.to_owned(), Contents::Given(values));
        self
    }

    /// These with a pointer to `length` seeded numbers: floats from -1 to 1, integers from -100 to
    /// 100 (any int4, uint4 or u8), or block scales from ¼ to 4.
    /// That also suits an output, as a missed store then shows.
    #[must_use]
    pub fn with_random(mut self, name: &str, length: usize) -> Self {
        self.buffers.insert(name.to_owned(), Contents::Random(length));
        self
    }

    /// These with another seed for the random buffers.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The scalars.
    pub fn scalars(&self) -> &ArgValues {
        &self.scalars
    }

    /// The buffers, where `pointee` gives the type of each pointer argument.
    pub(super) fn buffers(
        &self,
        processor: Processor,
        pointee: impl Fn(&str) -> Option<DataType>,
    ) -> Result<Vec<Buffer>, InterpretError> {
        let mut rng = Rng::with_seed(self.seed);
        let buffer = |(name, contents): (&String, &Contents)| {
            let data_type =
                pointee(name).ok_or_else(|| InterpretError::NotAPointer(name.clone()))?;
            let format = held_format(data_type, processor);
            let encoded: Vec<_> = match contents {
                Contents::Given(values) => values.iter().map(|&x| format.encode(x)).collect(),
                Contents::Random(length) => (0..checked_length(name, *length as u64)?)
                    .map(|_| format.encode(sample(data_type, &mut rng)))
                    .collect(),
            };
            checked_length(name, encoded.len() as u64)?;
            let decode = |&bits: &u64| Number::decode(bits, data_type, processor);
            let elements = encoded.iter().map(decode).collect();
            let initial = pack(&encoded, data_type.bits() as usize);
            Ok(Buffer { name: name.clone(), data_type, initial, elements, stores: 0, processor })
        };
        self.buffers.iter().map(buffer).collect()
    }
}

pub(super) fn checked_length(name: &str, length: u64) -> Result<usize, InterpretError> {
    if length > MAX_ELEMENTS as u64 {
        return Err(InterpretError::Limit(format!(
            "`{name}` has more than {MAX_ELEMENTS} elements"
        )));
    }
    Ok(length as usize)
}

fn sample(data_type: DataType, rng: &mut Rng) -> f64 {
    match data_type {
        DataType::E8m0 => 2f64.powi(rng.i32(-2..=2)),
        DataType::I4 => rng.i32(-8..8).into(),
        DataType::U4 | DataType::U8 => rng.i32(0..1 << data_type.bits()).into(),
        _ if data_type.is_integer() => rng.i32(-100..=100).into(),
        _ => 2.0 * rng.f64() - 1.0,
    }
}

/// Numbers of `bits` bits each, side by side with the first lowest.
fn pack(numbers: &[u64], bits: usize) -> Vec<u8> {
    let mut bytes = vec![0; (numbers.len() * bits).div_ceil(8)];
    for (index, number) in numbers.iter().enumerate() {
        let shifted = (number << (index * bits % 8)).to_le_bytes();
        bytes[index * bits / 8..].iter_mut().zip(shifted).for_each(|(byte, part)| *byte |= part);
    }
    bytes
}

/// The memory behind a pointer argument, before and after a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// The argument.
    pub name: String,
    /// Its elements' type.
    pub data_type: DataType,
    /// Its bytes before the run.
    pub initial: Vec<u8>,
    /// Its elements after the run.
    pub elements: Vec<Number>,
    /// How many times an element was stored.
    pub stores: u64,
    pub(super) processor: Processor,
}

impl Buffer {
    /// The likeliest value of each element.
    pub fn values(&self) -> Vec<f64> {
        self.elements.iter().map(|element| element.value()).collect()
    }

    /// The elements that `bytes` hold, if they are this buffer's after a kernel has run.
    pub fn decode(&self, bytes: &[u8]) -> impl Iterator<Item = Number> {
        let bits = self.data_type.bits() as usize;
        (0..self.elements.len()).map(move |index| {
            let window = bytes.iter().skip(index * bits / 8).take(8).rev();
            let word = window.fold(0, |word, &byte| word << 8 | u64::from(byte));
            let code = word >> (index * bits % 8) & u64::MAX >> (64 - bits);
            Number::decode(code, self.data_type, self.processor)
        })
    }
}
