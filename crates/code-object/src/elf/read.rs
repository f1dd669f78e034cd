//! Reads the kernels of a code object, linked or not.

use gpu_arch::{NamedTarget, Processor};
use isa::{Instruction, KernelDescription, Metadata, Module, Program};
use object::read::elf::{ElfFile64, ElfSymbol64, FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind, elf};
use rustc_hash::FxHashMap;

use super::linked::Surroundings;
use super::{DESCRIPTOR_SUFFIX, FIRST_VERSION, NOTE_METADATA, NOTE_OWNER, OS_ABI_HSA};
use crate::ReadError;
use crate::descriptor::{self, ENTRY_OFFSET};
use crate::disassemble::decode_into;
use crate::lift::label_distances;

pub(super) type File<'a> = ElfFile64<'a, LittleEndian>;
type Symbol<'a> = ElfSymbol64<'a, 'a, LittleEndian>;

fn corrupt(what: impl ToString) -> ReadError {
    ReadError::Corrupt(what.to_string())
}

pub(crate) fn read(bytes: &[u8], processor: Option<Processor>) -> Result<Module, ReadError> {
    if !bytes.starts_with(&elf::ELFMAG) {
        return Err(ReadError::NotACodeObject);
    }
    // Headers are read in place, which needs them aligned.
    let mut aligned = vec![0_u64; bytes.len().div_ceil(8)];
    let aligned = &mut object::bytes_of_slice_mut(&mut aligned)[..bytes.len()];
    aligned.copy_from_slice(bytes);
    let file = File::parse(&*aligned).map_err(corrupt)?;
    let named = target(&file)?;
    let found = named.target.processor();
    let asked = processor.unwrap_or(found);
    let NamedTarget { target, alias } =
        named.read_as(asked).ok_or(ReadError::OtherProcessor { found, asked })?;
    let metadata = metadata(&file)?.unwrap_or_default();

    let symbols: Vec<_> = if file.symbol_table().is_some() {
        file.symbols().collect()
    } else {
        file.dynamic_symbols().collect()
    };
    let mut by_name = FxHashMap::default();
    let mut name_budget = 16 * bytes.len();
    for symbol in symbols.iter().filter(|symbol| symbol.section_index().is_some()) {
        let name = symbol.name().map_err(corrupt)?;
        name_budget =
            name_budget.checked_sub(name.len()).ok_or_else(|| corrupt("symbol names overlap"))?;
        by_name.insert(name, symbol);
    }
    let mut kernels = Vec::new();
    for (name, descriptor) in &by_name {
        if let Some(name) = name.strip_suffix(DESCRIPTOR_SUFFIX) {
            let entry =
                by_name.get(name).ok_or_else(|| corrupt(format!("kernel `{name}` has no code")))?;
            kernels.push((name, *descriptor, *entry));
        }
    }
    kernels.sort_by_key(|(name, _, entry)| (entry.address(), *name));

    let is_linked = file.kind() != object::ObjectKind::Relocatable;
    let is_function = |(name, symbol): &(&str, &Symbol)| {
        let is_kernel = || by_name.contains_key(&*format!("{name}{DESCRIPTOR_SUFFIX}"));
        is_linked && symbol.kind() == SymbolKind::Text && symbol.size() > 0 && !is_kernel()
    };
    let mut functions: Vec<_> =
        by_name.iter().map(|(name, symbol)| (*name, *symbol)).filter(is_function).collect();
    functions.sort_by_key(|(name, symbol)| (symbol.address(), *name));
    functions.dedup_by_key(|(_, symbol)| symbol.address());
    let by_address = functions.iter().map(|(name, symbol)| (symbol.address(), *name)).collect();
    let mut surroundings = Surroundings::new(&file, by_address);

    let (mut programs, mut code_budget) = (Vec::new(), bytes.len());
    let mut decode =
        |mut program: Program, entry: &Symbol, next, surroundings: &mut Surroundings| {
            let code = code(&file, entry, next)?;
            code_budget =
                code_budget.checked_sub(code.len()).ok_or_else(|| corrupt("kernels overlap"))?;
            let layout = decode_into(&mut program, code)?;
            if is_linked {
                surroundings.restore_symbols(&mut program, &layout, entry.address());
            }
            label_distances(&mut program, &layout);
            Ok::<_, ReadError>(program)
        };
    for (index, &(name, descriptor, entry)) in kernels.iter().enumerate() {
        let mut kernel = KernelDescription::new(name, target);
        let descriptor_bytes = contents(&file, descriptor)?
            .first_chunk()
            .ok_or_else(|| corrupt(format!("the descriptor of `{name}` is cut short")))?;
        let distance = entry.address().wrapping_sub(descriptor.address()).to_le_bytes();
        if is_linked && descriptor_bytes[ENTRY_OFFSET] != distance {
            return Err(corrupt(format!("the descriptor of `{name}` does not point to its code")));
        }
        kernel.descriptor = descriptor::decode(target, descriptor_bytes);
        let mut program = Program::new(target);
        program.kernel = Some(kernel);
        programs.push(decode(
            program,
            entry,
            kernels.get(index + 1).map(|next| next.2),
            &mut surroundings,
        )?);
    }
    for (name, entry) in if surroundings.is_used { functions } else { Vec::new() } {
        let mut program = Program::new(target);
        program.instructions.push(Instruction::label(program.labels.intern(name)));
        programs.push(decode(program, entry, None, &mut surroundings)?);
    }
    metadata.describe(programs.iter_mut().filter_map(|program| program.kernel.as_mut()));
    let mut module = Module::new(target, programs);
    module.alias = alias;
    if surroundings.is_used {
        module.data = surroundings.data(&file);
    }
    Ok(module)
}

fn target(file: &File) -> Result<NamedTarget, ReadError> {
    let header = file.elf_header();
    if header.e_machine(LittleEndian) != elf::EM_AMDGPU || header.e_ident.os_abi != OS_ABI_HSA {
        return Err(ReadError::NotACodeObject);
    }
    match u32::from(header.e_ident.abi_version) + u32::from(FIRST_VERSION) {
        4..=6 => super::target(header.e_flags(LittleEndian)),
        version => Err(ReadError::Version(version)),
    }
}

fn metadata(file: &File) -> Result<Option<Metadata>, ReadError> {
    let Some(section) = file.section_by_name(".note") else { return Ok(None) };
    let Some(mut notes) =
        section.elf_section_header().notes(LittleEndian, file.data()).map_err(corrupt)?
    else {
        return Ok(None);
    };
    while let Some(note) = notes.next().map_err(corrupt)? {
        if note.name() == NOTE_OWNER && note.n_type(LittleEndian) == NOTE_METADATA {
            let mut deserializer = rmp_serde::Deserializer::from_read_ref(note.desc());
            deserializer.set_max_depth(32);
            let metadata = serde::Deserialize::deserialize(&mut deserializer);
            return metadata.map(Some).map_err(|error| corrupt(format!("bad metadata: {error}")));
        }
    }
    Ok(None)
}

/// The bytes from a symbol to the end of its section.
fn contents<'a>(file: &File<'a>, symbol: &Symbol) -> Result<&'a [u8], ReadError> {
    let outside = || corrupt("a symbol lies outside its section");
    let section =
        file.section_by_index(symbol.section_index().ok_or_else(outside)?).map_err(corrupt)?;
    let start = symbol.address().checked_sub(section.address()).ok_or_else(outside)?;
    section.data().map_err(corrupt)?.get(start as usize..).ok_or_else(outside)
}

/// A kernel's code. Hand-written assembly often gives no size; it then runs up to the next kernel.
fn code<'a>(file: &File<'a>, entry: &Symbol, next: Option<&Symbol>) -> Result<&'a [u8], ReadError> {
    let rest = contents(file, entry)?;
    let next = next.filter(|next| next.section_index() == entry.section_index());
    let size = match entry.size() {
        0 => next.map_or(rest.len() as u64, |next| next.address() - entry.address()),
        size => size,
    };
    rest.get(..size as usize).ok_or_else(|| corrupt("a kernel's code is cut short"))
}
