//! What surrounds the code: symbols, the kernel descriptor and the metadata.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

use gpu_arch::Target;

use super::{Verbosity, listing};
use crate::{
    DescriptorField, KernelDescription, Program,
    metadata::KernelMetadata,
    syntax::{self, TRIPLE},
};

pub(super) fn write(out: &mut String, program: &Program, verbosity: Verbosity) -> fmt::Result {
    writeln!(out, "    .amdgcn_target \"{TRIPLE}{}\"", program.target)?;
    let code = |out: &mut String| {
        program.instructions.iter().try_for_each(|i| listing::write(out, i, program, verbosity))
    };
    let Some(kernel) = &program.kernel else { return code(out) };
    let name = symbol(&kernel.name);
    writeln!(out, "    .amdhsa_code_object_version 5")?;
    if verbosity >= Verbosity::Info {
        write_launch_notes(out, kernel);
    }
    writeln!(out, "\n    .text\n    .protected {name}\n    .globl {name}\n    .p2align 8")?;
    writeln!(out, "    .type {name},@function\n{name}:")?;
    code(out)?;
    writeln!(out, "    .size {name}, .-{name}")?;
    if let Some(padding) = program.processor().abi().code_padding {
        let (log2, words, word) = (padding.line_bytes.ilog2(), padding.words(), padding.word);
        writeln!(out, "    .p2alignl {log2}, {word:#x}\n    .fill {words}, 4, {word:#x}")?;
    }
    write_descriptor(out, kernel, &name)?;
    write_metadata(out, &KernelMetadata::new(kernel), &name, program.target)
}

/// The name with every byte that a symbol cannot hold written as `$` and two hex digits.
fn symbol(name: &str) -> Cow<'_, str> {
    if syntax::is_symbol(name) {
        return name.into();
    }
    let escape = |byte: u8| match byte {
        _ if syntax::is_symbol_byte(byte) => char::from(byte).to_string(),
        _ => format!("${byte:02x}"),
    };
    format!("_{}", name.bytes().map(escape).collect::<String>()).into()
}

fn write_launch_notes(out: &mut String, kernel: &KernelDescription) {
    let Some(rule) = &kernel.launch else { return };
    let [x, y, z] = &rule.grid;
    out.push('\n');
    listing::write_comment_line(out, &format!("workgroups: {x} by {y} by {z}"));
    for derived in &rule.derived {
        listing::write_comment_line(out, &format!("{} = {}", derived.name, derived.value));
    }
    for workspace in &rule.workspaces {
        listing::write_comment_line(
            out,
            &format!("{}: {} bytes", workspace.parameter, workspace.bytes),
        );
    }
}

fn write_descriptor(out: &mut String, kernel: &KernelDescription, name: &str) -> fmt::Result {
    writeln!(
        out,
        "\n    .section .rodata,\"a\",@progbits\n    .p2align 6\n    .amdhsa_kernel {name}"
    )?;
    let descriptor = &kernel.descriptor;
    for &field in DescriptorField::ALL {
        let mandatory = DescriptorField::MANDATORY.contains(&field)
            && field.exists_on(descriptor.target().processor());
        if mandatory || descriptor.explicit(field).is_some() {
            writeln!(out, "        .amdhsa_{} {}", field.name(), descriptor.get(field))?;
        }
    }
    writeln!(out, "    .end_amdhsa_kernel")
}

fn write_metadata(
    out: &mut String,
    kernel: &KernelMetadata,
    name: &str,
    target: Target,
) -> fmt::Result {
    writeln!(out, "\n    .amdgpu_metadata\n---\namdhsa.version: [1, 2]")?;
    writeln!(out, "amdhsa.target: {}\namdhsa.kernels:", yaml(&format!("{TRIPLE}{target}")))?;
    writeln!(out, "  - .name: {}\n    .symbol: {}", yaml(name), yaml(&format!("{name}.kd")))?;
    let numbers = [
        ("kernarg_segment_size", Some(kernel.kernarg_segment_size)),
        ("kernarg_segment_align", Some(kernel.kernarg_segment_align)),
        ("group_segment_fixed_size", Some(kernel.group_segment_fixed_size)),
        ("private_segment_fixed_size", Some(kernel.private_segment_fixed_size)),
        ("wavefront_size", Some(kernel.wavefront_size)),
        ("sgpr_count", Some(kernel.sgpr_count)),
        ("vgpr_count", Some(kernel.vgpr_count)),
        ("agpr_count", kernel.agpr_count),
        ("max_flat_workgroup_size", Some(kernel.max_flat_workgroup_size)),
    ];
    for (key, value) in numbers {
        value.iter().try_for_each(|value| writeln!(out, "    .{key}: {value}"))?;
    }
    if let Some(size) = kernel.reqd_workgroup_size {
        writeln!(out, "    .reqd_workgroup_size: {size:?}")?;
    }
    let arguments = kernel.args.as_deref().unwrap_or_default();
    writeln!(out, "    .args:{}", if arguments.is_empty() { " []" } else { "" })?;
    for argument in arguments {
        out.push_str("      - { ");
        if !argument.name.is_empty() {
            write!(out, ".name: {}, ", yaml(&argument.name))?;
        }
        let kind = String::from(argument.value_kind.clone());
        write!(
            out,
            ".offset: {}, .size: {}, .value_kind: {}",
            argument.offset,
            argument.size,
            yaml(&kind)
        )?;
        if let Some(space) = &argument.address_space {
            write!(out, ", .address_space: {}", yaml(space))?;
        }
        out.push_str(" }\n");
    }
    writeln!(out, "...\n    .end_amdgpu_metadata")
}

/// A YAML string. LLVM reads even a quoted `n` or `inf` as a boolean or number unless it is tagged.
fn yaml(text: &str) -> Cow<'_, str> {
    const RESERVED: &[&str] =
        &["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf", "infinity"];
    let plain = |byte: u8| syntax::is_symbol_byte(byte) || b"-+:".contains(&byte);
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(plain)
        && !text.ends_with(':');
    if is_word && syntax::position(RESERVED, text).is_none() {
        return text.into();
    }
    let escape = |c: char| match c {
        _ if c.is_ascii_alphanumeric() || c == ' ' || c == '_' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("!str \"{}\"", text.chars().map(escape).collect::<String>()).into()
}
