//! A case in memory, ready to launch and to compare.

use gpu_arch::{DataType, NumberFormat};
use isa::ArgumentKind;
use serde::Serialize;

use super::{Case, CaseArg, CaseError, MAX_BUFFER_BYTES};
use crate::{Buffer, Kernel, Launch, Memory, registers::low_bits};

/// One element that is not as expected.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Mismatch {
    /// Its position in the buffer.
    pub element: u64,
    /// What the kernel gave.
    pub got: f64,
    /// What the case expects.
    pub want: f64,
}

/// How one output compares with its expected file.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The expected file.
    pub file: String,
    /// The elements compared.
    pub elements: u64,
    /// The elements outside the tolerance.
    pub wrong: u64,
    /// The first few of them.
    pub first: Vec<Mismatch>,
}

const MISMATCHES_LISTED: usize = 5;

/// A buffer of the case.
#[derive(Debug)]
struct Placed<'c> {
    arg: &'c CaseArg,
    /// What its result is saved as.
    name: String,
    address: u64,
    bytes: u64,
}

/// A [`Case`] with its kernel decoded and its buffers filled.
#[derive(Debug)]
pub struct Prepared<'c> {
    case: &'c Case,
    kernel: Kernel,
    memory: Memory,
    arguments: Vec<u8>,
    buffers: Vec<Placed<'c>>,
}

impl<'c> Prepared<'c> {
    pub(super) fn new(case: &'c Case, kernel: Kernel) -> Result<Self, CaseError> {
        let slots: Vec<_> =
            kernel.description.arguments.iter().filter(|slot| !slot.is_hidden()).cloned().collect();
        let mut prepared = Self {
            case,
            kernel,
            memory: Memory::new(),
            arguments: Vec::new(),
            buffers: Vec::new(),
        };
        // Without metadata, the arguments are laid out as the members of a struct.
        if !slots.is_empty() && slots.len() != case.args.len() {
            let counts = format!(
                "`args` has {} entries, but the kernel takes {} arguments",
                case.args.len(),
                slots.len()
            );
            return Err(CaseError::Launch(counts));
        }
        let blame = |position| move |problem| CaseError::Argument { position, problem };
        for (position, arg) in case.args.iter().enumerate() {
            prepared.place(arg, format!("arg{position}")).map_err(blame(position))?;
        }
        for (position, arg) in case.args.iter().enumerate() {
            let bytes = prepared.encode(arg).map_err(blame(position))?;
            let offset = match slots.get(position) {
                None => prepared.arguments.len().next_multiple_of(arg.alignment()),
                Some(slot) if slot.size as usize != bytes.len() => {
                    let what = if slot.kind == ArgumentKind::GlobalBuffer {
                        "a pointer"
                    } else {
                        "a value"
                    };
                    return Err(blame(position)(format!(
                        "it has {} bytes, but the kernel takes {what} of {}",
                        bytes.len(),
                        slot.size
                    )));
                }
                Some(slot) => slot.offset as usize,
            };
            if offset + bytes.len() > 1 << 17 {
                return Err(blame(position)("it lies beyond 128 KiB of arguments".to_owned()));
            }
            prepared.arguments.resize(prepared.arguments.len().max(offset + bytes.len()), 0);
            prepared.arguments[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(prepared)
    }

    fn file(&self, name: &str) -> Result<&'c [u8], String> {
        self.case
            .files
            .get(name)
            .map(Vec::as_slice)
            .ok_or_else(|| format!("the case has no file `{name}`"))
    }

    /// Allocates the buffers of `arg`, which is called `label`.
    fn place(&mut self, arg: &'c CaseArg, label: String) -> Result<(), String> {
        let (name, bytes, contents) = match arg {
            CaseArg::Buffer(file) => {
                (file.clone(), self.file(file)?.len() as u64, self.file(file)?)
            }
            CaseArg::Output { expected, initial, dtype, .. } => {
                let size = self.file(expected)?.len();
                let contents = initial.as_ref().map(|initial| self.file(initial)).transpose()?;
                if contents.is_some_and(|contents| contents.len() != size) {
                    return Err(format!(
                        "`initial` must have the size of `{expected}`, {size} bytes"
                    ));
                }
                if size % (dtype.bits() as usize / 8).max(1) != 0 {
                    return Err(format!(
                        "`{expected}` has {size} bytes, which is no whole number of {dtype}"
                    ));
                }
                (expected.clone(), size as u64, contents.unwrap_or_default())
            }
            CaseArg::Zeros(bytes) | CaseArg::Scratch(bytes) => {
                (format!("{label}.bin"), *bytes, &[][..])
            }
            CaseArg::Struct(members) => {
                return (0..)
                    .zip(members)
                    .try_for_each(|(i, member)| self.place(member, format!("{label}_{i}")));
            }
            _ => return Ok(()),
        };
        let buffer = Buffer::new(&name, bytes);
        let buffer = if let CaseArg::Scratch(_) = arg { buffer.scratch() } else { buffer };
        let address = self.memory.allocate(buffer).map_err(|error| error.to_string())?;
        self.memory.write(address, contents).map_err(|error| error.to_string())?;
        self.buffers.push(Placed { arg, name, address, bytes });
        Ok(())
    }

    fn encode(&self, arg: &CaseArg) -> Result<Vec<u8>, String> {
        let address = |arg: &CaseArg| {
            self.buffers
                .iter()
                .find(|placed| std::ptr::eq(placed.arg, arg))
                .map(|placed| placed.address)
        };
        let bits = match *arg {
            CaseArg::I8(value) => value as u64,
            CaseArg::I16(value) => value as u64,
            CaseArg::I32(value) => value as u64,
            CaseArg::I64(value) => value as u64,
            CaseArg::F16(value) => NumberFormat::F16.encode(value.into()),
            CaseArg::Bf16(value) => NumberFormat::BF16.encode(value.into()),
            CaseArg::F32(value) => value.to_bits().into(),
            CaseArg::F64(value) => value.to_bits(),
            CaseArg::SameAs(position) => (self.case.args.get(position).and_then(address))
                .ok_or_else(|| {
                    format!("`same_as` names argument {position}, which is no buffer")
                })?,
            CaseArg::Struct(ref members) => {
                let mut bytes = Vec::new();
                for member in members {
                    bytes.resize(bytes.len().next_multiple_of(member.alignment()), 0);
                    bytes.extend(self.encode(member)?);
                }
                bytes.resize(bytes.len().next_multiple_of(arg.alignment()), 0);
                return Ok(bytes);
            }
            _ => address(arg).unwrap_or(0),
        };
        Ok(bits.to_le_bytes()[..arg.alignment()].to_vec())
    }

    /// The decoded kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The launch that the case describes, to adjust and then run on the memory beside it.
    pub fn launch(&mut self) -> (Launch<'_>, &mut Memory) {
        let launch = Launch::new(&self.kernel, self.case.grid, &self.arguments);
        let launch = launch.gpu(self.case.target.product());
        (
            launch.workgroup(self.case.workgroup).dynamic_lds(self.case.dynamic_lds_bytes),
            &mut self.memory,
        )
    }

    fn contents(&self, placed: &Placed) -> Vec<u8> {
        let mut bytes = vec![0; placed.bytes as usize];
        // The range is the buffer's own, so the read cannot fail.
        self.memory.read(placed.address, &mut bytes).map(|()| bytes).unwrap_or_default()
    }

    /// Compares each output with its expected file. Two NaNs count as equal.
    pub fn compare(&self) -> Vec<Comparison> {
        let compare = |placed: &Placed| {
            let CaseArg::Output { ref expected, dtype, rtol, atol, .. } = *placed.arg else {
                return None;
            };
            let (got, want) = (self.contents(placed), self.file(expected).ok()?);
            let elements = 8 * placed.bytes / u64::from(dtype.bits());
            let format = dtype.format(self.kernel.processor());
            let bounds = self.case.bounds.get(expected);
            let bounds = bounds
                .and_then(|files| self.file(&files.low).ok().zip(self.file(&files.high).ok()));
            let mut comparison =
                Comparison { file: expected.clone(), elements, wrong: 0, first: Vec::new() };
            for element in 0..elements {
                let bits = [&got, want].map(|bytes| element_bits(bytes, dtype, element));
                let [got, want] = bits.map(|bits| format.decode(bits));
                // A double does not hold every 64-bit integer, so those are subtracted first.
                let error = if dtype == DataType::I64 {
                    (bits[0] as i64).abs_diff(bits[1] as i64) as f64
                } else {
                    (got - want).abs()
                };
                let at = |bytes| format.decode(element_bits(bytes, dtype, element));
                let close = match bounds {
                    Some((low, high)) => (at(low)..=at(high)).contains(&got),
                    None => want.is_finite() && error <= atol + rtol * want.abs(),
                };
                if !(close || bits[0] == bits[1] || got.is_nan() && want.is_nan()) {
                    comparison.wrong += 1;
                    if comparison.first.len() < MISMATCHES_LISTED {
                        comparison.first.push(Mismatch { element, got, want });
                    }
                }
            }
            Some(comparison)
        };
        self.buffers.iter().filter_map(compare).collect()
    }

    /// The name and contents of every output, and of every other buffer that the kernel changed.
    pub fn results(&self) -> Result<Vec<(String, Vec<u8>)>, CaseError> {
        let mut results: Vec<(String, Vec<u8>)> = Vec::new();
        for (position, placed) in self.buffers.iter().enumerate() {
            let output = matches!(placed.arg, CaseArg::Output { .. });
            if !output && self.memory.written(placed.address).is_empty() {
                continue;
            }
            if placed.bytes > MAX_BUFFER_BYTES {
                return Err(CaseError::Launch(format!(
                    "`{}` is too large to save: the limit is 1 GiB",
                    placed.name
                )));
            }
            let contents = self.contents(placed);
            if output || self.file(&placed.name).ok() != Some(&contents) {
                let name = placed.name.rsplit(['/', '\\']).next().unwrap_or_default();
                let taken = results.iter().any(|(known, _)| known == name);
                results.push((
                    if taken { format!("{position}_{name}") } else { name.to_owned() },
                    contents,
                ));
            }
        }
        Ok(results)
    }
}

fn element_bits(bytes: &[u8], dtype: DataType, element: u64) -> u64 {
    let (start, bits) = (element as usize * dtype.bits() as usize, dtype.bits());
    let covering = &bytes[start / 8..(start + bits as usize).div_ceil(8)];
    covering.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)) >> (start % 8)
        & low_bits(bits)
}
