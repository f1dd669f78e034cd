//! The functions and data that a linked code object's kernels reach by distances.
//!
//! The linker has left numbers where the assembly had `table@rel32@lo+4`. They become symbols again,
//! so that a program means the same once it is parted from its place in the file.

use isa::{Instruction, Program, StaticData, Value};
use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    SectionKind,
};
use rustc_hash::FxHashMap;

use super::read::File;
use crate::{CodeLayout, jumps};

/// The most bytes from the first data section to the end of the last.
const MAX_DATA_BYTES: u64 = 64 << 20;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;

/// Names the addresses that code refers to.
pub(super) struct Surroundings<'a> {
    functions: FxHashMap<u64, &'a str>,
    /// The addresses that the data sections span.
    data: std::ops::Range<u64>,
    /// Some program refers to something outside itself.
    pub(super) is_used: bool,
}

/// The label of the data's first byte.
const DATA: &str = ".Ldata";

fn data_sections<'a>(file: &'a File<'a>) -> impl Iterator<Item = impl ObjectSection<'a>> {
    use SectionKind::*;
    file.sections().filter(|section| {
        matches!(section.kind(), Data | ReadOnlyData | ReadOnlyString | UninitializedData)
    })
}

impl<'a> Surroundings<'a> {
    pub(super) fn new(file: &'a File<'a>, functions: FxHashMap<u64, &'a str>) -> Self {
        let start = data_sections(file).map(|section| section.address()).min().unwrap_or(0) & !255;
        let ends =
            data_sections(file).map(|section| section.address().saturating_add(section.size()));
        let end = ends.max().filter(|end| end - start <= MAX_DATA_BYTES).unwrap_or(start);
        Self { functions, data: start..end, is_used: false }
    }

    /// A symbol for `address`, and how far past that symbol it lies.
    fn name(&self, address: u64) -> Option<(String, u64)> {
        match self.functions.get(&address).filter(|name| isa::is_symbol(name)) {
            Some(function) => Some(((*function).to_owned(), 0)),
            None => {
                self.data.contains(&address).then(|| (DATA.to_owned(), address - self.data.start))
            }
        }
    }

    /// Puts symbols in place of the distances that lead out of `program`, which lies at `address`.
    pub(super) fn restore_symbols(
        &mut self,
        program: &mut Program,
        layout: &CodeLayout,
        address: u64,
    ) {
        for position in 0..program.instructions.len() {
            let Some(additions) = additions(&program.instructions, layout, position) else {
                continue;
            };
            let pc = layout.offset(position + 1);
            let distance = additions.iter().fold(0, |all, addition| all | addition.distance);
            let offset = pc.wrapping_add(distance);
            let is_outside = offset >= layout.offset(program.instructions.len());
            let Some((name, past)) = self.name(address.wrapping_add(offset)).filter(|_| is_outside)
            else {
                continue;
            };
            for Addition { position, relocation, .. } in additions {
                let addend = past + layout.offset(position) + 4 - pc;
                let text = program.labels.intern(&format!("{name}@{relocation}+{addend}"));
                program.instructions[position].operands_mut()[2] = Value::Symbol(text).into();
            }
            self.is_used = true;
        }
    }

    /// The contents of the data sections, with the addresses that the loader would fill in.
    pub(super) fn data(&self, file: &'a File<'a>) -> StaticData {
        let mut data = StaticData::default();
        data.bytes.resize((self.data.end - self.data.start) as usize, 0);
        data.labels.push((DATA.to_owned(), 0));
        for section in data_sections(file) {
            let (start, contents) =
                (section.address() - self.data.start, section.data().unwrap_or_default());
            if let Some(place) =
                data.bytes.get_mut(start as usize..).and_then(|rest| rest.get_mut(..contents.len()))
            {
                place.copy_from_slice(contents);
            }
        }
        let pointer = |(place, relocation): (u64, object::Relocation)| {
            let base = match (relocation.flags(), relocation.target()) {
                (RelocationFlags::Elf { r_type: R_AMDGPU_RELATIVE64 }, _) => 0,
                (
                    RelocationFlags::Elf { r_type: R_AMDGPU_ABS64 },
                    RelocationTarget::Symbol(index),
                ) => file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.address(),
                _ => return None,
            };
            let (name, past) = self.name(base.wrapping_add_signed(relocation.addend()))?;
            let offset = self.data.contains(&place).then(|| place - self.data.start)?;
            Some((offset as usize, format!("{name}+{past}")))
        };
        data.pointers.extend(file.dynamic_relocations().into_iter().flatten().filter_map(pointer));
        data.pointers.sort();
        data
    }
}

/// An instruction that adds a literal to the program counter, or to half of it.
struct Addition {
    position: usize,
    relocation: &'static str,
    /// Its bits of the whole distance.
    distance: u64,
}

/// The additions that follow, if the instruction at `start` reads the program counter.
fn additions(code: &[Instruction], layout: &CodeLayout, start: usize) -> Option<Vec<Addition>> {
    let pair =
        Some(&code[start]).filter(|first| jumps::reads_pc(first))?.dsts().first()?.register()?;
    let find = |register, mnemonics: &[&str], bytes| {
        (start + 1..code.len()).take(jumps::MAX_STEPS_TO_SYMBOL).find_map(|position| {
            let [to, from, literal] = *code[position].operands() else { return None };
            let adds = mnemonics.contains(&code[position].opcode()?.mnemonic())
                && [to, from].iter().all(|operand| operand.register() == Some(register))
                && layout.offset(position + 1) - layout.offset(position) == bytes;
            Some((position, literal.int().filter(|_| adds)? as u64))
        })
    };
    if let Some((position, distance)) = find(pair, &["s_add_nc_u64"], 12) {
        return Some(vec![Addition { position, relocation: "rel64", distance }]);
    }
    let low = find(pair.part(0, 1), &["s_add_u32", "s_add_co_u32"], 8)?;
    let high = find(pair.part(1, 1), &["s_addc_u32", "s_add_co_ci_u32"], 8)?;
    Some(vec![
        Addition { position: low.0, relocation: "rel32@lo", distance: low.1 },
        Addition { position: high.0, relocation: "rel32@hi", distance: high.1 << 32 },
    ])
}
