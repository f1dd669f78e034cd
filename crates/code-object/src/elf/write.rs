//! Writes a code object as the shared object that `ld.lld` would link.

use gpu_arch::{NamedTarget, Processor, S_NOP, TargetAlias};
use isa::{Metadata, Program};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};
use rustc_hash::FxHashSet;

use super::{DESCRIPTOR_SUFFIX, FIRST_VERSION, NOTE_METADATA, NOTE_OWNER, OS_ABI_HSA};
use crate::assemble::{assemble, pad};
use crate::descriptor::{self, DESCRIPTOR_BYTES, ENTRY_OFFSET};
use crate::{MAX_CODE_BYTES, WriteError};

const VERSION: u8 = 5;
/// The first version that has generic targets.
const GENERIC_VERSION: u8 = 6;
const PAGE: usize = 0x1000;
const DYNAMIC_ENTRIES: usize = 7;
const SEGMENTS: u32 = 8;

/// A kernel's entry point or descriptor.
struct Symbol {
    name: String,
    is_code: bool,
    /// From the start of its section.
    offset: usize,
    size: usize,
}

/// What goes into the file.
#[derive(Default)]
struct Contents {
    note: Vec<u8>,
    descriptors: Vec<u8>,
    text: Vec<u8>,
    text_alignment: usize,
    /// Each kernel's entry point, then its descriptor.
    symbols: Vec<Symbol>,
}

pub(crate) fn write(target: NamedTarget, programs: &[&Program]) -> Result<Vec<u8>, WriteError> {
    link(target, Contents::new(target, programs)?)
        .map_err(|error| WriteError::Serialise(error.to_string()))
}

impl Contents {
    fn new(named: NamedTarget, programs: &[&Program]) -> Result<Self, WriteError> {
        let target = named.target;
        let (mut contents, mut kernels, mut names) =
            (Self::default(), Vec::new(), FxHashSet::default());
        for program in programs {
            let kernel = program.kernel.as_ref().ok_or(WriteError::NotAKernel)?;
            let name = &kernel.name;
            if program.target != target || kernel.descriptor.target() != target {
                return Err(WriteError::MixedTargets(name.clone()));
            }
            if !isa::is_symbol(name) || name.ends_with(DESCRIPTOR_SUFFIX) || !names.insert(name) {
                return Err(WriteError::KernelName(name.clone()));
            }
            let code = assemble(program)?;
            pad(&mut contents.text, code.alignment, S_NOP);
            contents.text_alignment = contents.text_alignment.max(code.alignment);
            contents.symbols.extend([
                Symbol {
                    name: name.clone(),
                    is_code: true,
                    offset: contents.text.len(),
                    size: code.bytes.len(),
                },
                Symbol {
                    name: format!("{name}{DESCRIPTOR_SUFFIX}"),
                    is_code: false,
                    offset: contents.descriptors.len(),
                    size: DESCRIPTOR_BYTES,
                },
            ]);
            contents.text.extend(code.bytes);
            contents.descriptors.extend(descriptor::encode(kernel)?);
            kernels.push(kernel);
            if contents.text.len() > MAX_CODE_BYTES {
                return Err(WriteError::TooLong);
            }
        }
        if kernels.is_empty() {
            return Err(WriteError::NotAKernel);
        }
        pad_for_prefetch(&mut contents.text, target.processor());
        let metadata = rmp_serde::to_vec_named(&Metadata::new(named, &kernels));
        contents.note = note(&metadata.map_err(|error| WriteError::Serialise(error.to_string()))?);
        Ok(contents)
    }
}

/// Instruction prefetch runs past the last kernel, and must not reach an unmapped page.
fn pad_for_prefetch(text: &mut Vec<u8>, processor: Processor) {
    let Some(padding) = processor.abi().code_padding else { return };
    pad(text, padding.line_bytes as usize, padding.word);
    text.extend(padding.word.to_le_bytes().repeat(padding.words() as usize));
}

fn note(metadata: &[u8]) -> Vec<u8> {
    let header = [NOTE_OWNER.len() as u32 + 1, metadata.len() as u32, NOTE_METADATA];
    let mut note = header.map(u32::to_le_bytes).concat();
    note.extend(NOTE_OWNER);
    note.resize((note.len() + 1).next_multiple_of(4), 0);
    note.extend(metadata);
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

/// A part of the file, and where it is loaded.
#[derive(Clone, Copy)]
struct Span {
    offset: usize,
    address: usize,
    size: usize,
}

impl Span {
    /// Reserves `size` bytes of the file, to be loaded at the same address.
    fn reserve(writer: &mut Writer, size: usize, alignment: usize) -> Self {
        let offset = writer.reserve(size, alignment);
        Self { offset, address: offset, size }
    }

    /// The same bytes, loaded in the first page after `previous`.
    fn after(self, previous: Self) -> Self {
        let page = (previous.address + previous.size).next_multiple_of(PAGE);
        Self { address: page + self.offset % PAGE, ..self }
    }

    fn segment(self, p_type: u32, p_flags: u32, alignment: usize) -> ProgramHeader {
        let (p_offset, p_vaddr, p_filesz) =
            (self.offset as u64, self.address as u64, self.size as u64);
        ProgramHeader {
            p_type,
            p_flags,
            p_offset,
            p_vaddr,
            p_paddr: p_vaddr,
            p_filesz,
            p_memsz: p_filesz,
            p_align: alignment as u64,
        }
    }

    fn section(
        self,
        name: object::write::StringId,
        sh_type: u32,
        flags: u32,
        alignment: usize,
    ) -> SectionHeader {
        SectionHeader {
            name: Some(name),
            sh_type,
            sh_flags: (elf::SHF_ALLOC | flags).into(),
            sh_addr: self.address as u64,
            sh_offset: self.offset as u64,
            sh_size: self.size as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: alignment as u64,
            sh_entsize: 0,
        }
    }
}

/// Where the loaded parts lie.
struct Layout {
    note: Span,
    dynsym: usize,
    gnu_hash: usize,
    hash: usize,
    dynstr: usize,
    descriptors: Span,
    text: Span,
    dynamic: Span,
}

impl Layout {
    fn reserve(writer: &mut Writer, contents: &Contents) -> Self {
        let symbols = contents.symbols.len() as u32;
        writer.reserve_file_header();
        writer.reserve_program_headers(SEGMENTS);
        let note = Span::reserve(writer, contents.note.len(), 4);
        let dynsym = writer.reserve_dynsym();
        // One bucket needs no sorting of the symbols, and a loader looks each up only once.
        let gnu_hash = writer.reserve_gnu_hash(1, 1, symbols);
        let hash = writer.reserve_hash(symbols + 1, symbols + 1);
        let dynstr = writer.reserve_dynstr();
        let descriptors = Span::reserve(writer, contents.descriptors.len(), DESCRIPTOR_BYTES);
        let text =
            Span::reserve(writer, contents.text.len(), contents.text_alignment).after(descriptors);
        let offset = writer.reserve_dynamic(DYNAMIC_ENTRIES);
        let dynamic = Span { offset, address: 0, size: 16 * DYNAMIC_ENTRIES }.after(text);
        writer.reserve_symtab();
        writer.reserve_strtab();
        writer.reserve_shstrtab();
        writer.reserve_section_headers();
        Self { note, dynsym, gnu_hash, hash, dynstr, descriptors, text, dynamic }
    }

    fn address(&self, symbol: &Symbol) -> u64 {
        (if symbol.is_code { self.text } else { self.descriptors }.address + symbol.offset) as u64
    }

    fn segments(&self) -> [ProgramHeader; SEGMENTS as usize] {
        let (read, write) = (elf::PF_R, elf::PF_R | elf::PF_W);
        let headers = Span { offset: 64, address: 64, size: 56 * SEGMENTS as usize };
        let constants =
            Span { offset: 0, address: 0, size: self.descriptors.offset + self.descriptors.size };
        let to_page_end = |segment: ProgramHeader| {
            let end = (segment.p_vaddr + segment.p_filesz).next_multiple_of(PAGE as u64);
            ProgramHeader { p_memsz: end - segment.p_vaddr, ..segment }
        };
        [
            headers.segment(elf::PT_PHDR, read, 8),
            constants.segment(elf::PT_LOAD, read, PAGE),
            self.text.segment(elf::PT_LOAD, read | elf::PF_X, PAGE),
            to_page_end(self.dynamic.segment(elf::PT_LOAD, write, PAGE)),
            self.dynamic.segment(elf::PT_DYNAMIC, write, 8),
            to_page_end(self.dynamic.segment(elf::PT_GNU_RELRO, read, 1)),
            Span { offset: 0, address: 0, size: 0 }.segment(elf::PT_GNU_STACK, write, 0),
            self.note.segment(elf::PT_NOTE, read, 4),
        ]
    }

    fn write_dynamic(&self, writer: &mut Writer) {
        let entries: [_; DYNAMIC_ENTRIES] = [
            (elf::DT_SYMTAB, self.dynsym),
            (elf::DT_SYMENT, 24),
            (elf::DT_STRTAB, self.dynstr),
            (elf::DT_STRSZ, writer.dynstr_len()),
            (elf::DT_GNU_HASH, self.gnu_hash),
            (elf::DT_HASH, self.hash),
            (elf::DT_NULL, 0),
        ];
        writer.write_align_dynamic();
        for (tag, value) in entries {
            writer.write_dynamic(tag, value as u64);
        }
    }
}

fn link(target: NamedTarget, contents: Contents) -> object::write::Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, true, &mut file);
    let [note_name, descriptors_name, text_name] =
        [".note", ".rodata", ".text"].map(|name| writer.add_section_name(name.as_bytes()));
    writer.reserve_section_index();
    writer.reserve_dynsym_section_index();
    writer.reserve_gnu_hash_section_index();
    writer.reserve_hash_section_index();
    writer.reserve_dynstr_section_index();
    let [descriptors_index, text_index] = [(); 2].map(|()| writer.reserve_section_index());
    writer.reserve_dynamic_section_index();
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    let mut names = Vec::new();
    for symbol in &contents.symbols {
        writer.reserve_dynamic_symbol_index();
        writer.reserve_symbol_index(None);
        names.push([
            writer.add_dynamic_string(symbol.name.as_bytes()),
            writer.add_string(symbol.name.as_bytes()),
        ]);
    }
    let layout = Layout::reserve(&mut writer, &contents);
    let symbol_table = |table: usize| {
        let layout = &layout;
        contents.symbols.iter().zip(&names).map(move |(symbol, names)| {
            let (section, kind, st_other) = if symbol.is_code {
                (text_index, elf::STT_FUNC, elf::STV_PROTECTED)
            } else {
                (descriptors_index, elf::STT_OBJECT, elf::STV_DEFAULT)
            };
            let (st_info, st_value, st_size) =
                (elf::STB_GLOBAL << 4 | kind, layout.address(symbol), symbol.size as u64);
            Sym {
                name: Some(names[table]),
                section: Some(section),
                st_info,
                st_other,
                st_shndx: 0,
                st_value,
                st_size,
            }
        })
    };

    writer.write_file_header(&FileHeader {
        os_abi: OS_ABI_HSA,
        abi_version: if target.alias.is_some_and(TargetAlias::is_generic) {
            GENERIC_VERSION
        } else {
            VERSION
        } - FIRST_VERSION,
        e_type: elf::ET_DYN,
        e_machine: elf::EM_AMDGPU,
        e_entry: 0,
        e_flags: super::flags(target),
    })?;
    layout.segments().iter().for_each(|segment| writer.write_program_header(segment));
    writer.write(&contents.note);
    writer.write_null_dynamic_symbol();
    symbol_table(0).for_each(|symbol| writer.write_dynamic_symbol(&symbol));
    let count = contents.symbols.len() as u32;
    let name = |index: u32| contents.symbols[index as usize].name.as_bytes();
    writer.write_gnu_hash(1, 26, 1, 1, count, |index| elf::gnu_hash(name(index)));
    writer.write_hash(count + 1, count + 1, |index| Some(elf::hash(name(index.checked_sub(1)?))));
    writer.write_dynstr();
    writer.pad_until(layout.descriptors.offset);
    for (bytes, kernel) in
        contents.descriptors.chunks(DESCRIPTOR_BYTES).zip(contents.symbols.chunks(2))
    {
        writer.write(&bytes[..ENTRY_OFFSET.start]);
        writer.write(&(layout.address(&kernel[0]) - layout.address(&kernel[1])).to_le_bytes());
        writer.write(&bytes[ENTRY_OFFSET.end..]);
    }
    writer.pad_until(layout.text.offset);
    writer.write(&contents.text);
    layout.write_dynamic(&mut writer);
    writer.write_null_symbol();
    symbol_table(1).for_each(|symbol| writer.write_symbol(&symbol));
    writer.write_strtab();
    writer.write_shstrtab();

    writer.write_null_section_header();
    writer.write_section_header(&layout.note.section(note_name, elf::SHT_NOTE, 0, 4));
    writer.write_dynsym_section_header(layout.dynsym as u64, 1);
    writer.write_gnu_hash_section_header(layout.gnu_hash as u64);
    writer.write_hash_section_header(layout.hash as u64);
    writer.write_dynstr_section_header(layout.dynstr as u64);
    writer.write_section_header(&layout.descriptors.section(
        descriptors_name,
        elf::SHT_PROGBITS,
        0,
        DESCRIPTOR_BYTES,
    ));
    writer.write_section_header(&layout.text.section(
        text_name,
        elf::SHT_PROGBITS,
        elf::SHF_EXECINSTR,
        contents.text_alignment,
    ));
    writer.write_dynamic_section_header(layout.dynamic.address as u64);
    writer.write_symtab_section_header(1);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    Ok(file)
}
