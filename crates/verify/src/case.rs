//! Saves a kernel and its test data as a self-contained case for `wavesmith run`.

use gpu_arch::DataType;
use isa::{ArgType, ArgValue, Argument, ArgumentKind};
use kernels::{Output, Problem};
use wavesim::{Bounds, Case, CaseArg};

use crate::{Error, Subject, reference::check_work, staged::declared_scalars};

impl Subject<'_> {
    /// A case with seeded inputs for `problem` and the expected output, each in a file named after
    /// its argument. A GEMM gets small integers, so that its result is exact.
    pub fn case(&self, problem: &Problem, seed: u64) -> Result<Case, Error> {
        let (spec, description) = (self.spec()?, self.description);
        check_work(spec, problem)?;
        let trial = spec.trial(problem, problem.data()[0], seed)?;
        let inputs = trial.inputs.iter().map(|input| (&input.name, &input.layout));
        for (name, layout) in
            inputs.chain(trial.outputs().map(|output| (&output.name, &output.layout)))
        {
            kernels::TensorLayout::check_bytes(name, layout.bytes())?;
        }

        // The pointers can be any address, because only the scalars are read back from the packed
        // arguments.
        let (mut values, rule) =
            (declared_scalars(self, &trial), description.launch.clone().unwrap_or_default());
        for pointer in rule.parameters.iter().filter(|parameter| parameter.ty == ArgType::Pointer) {
            values.set(
                &pointer.name,
                values.get(&pointer.name).unwrap_or(ArgValue::Pointer(1 << 32)),
            );
        }
        let packed = description.pack(&values)?;

        let mut case = Case::new(
            &description.name,
            spec.target(),
            self.program.to_string(),
            packed.grid,
            packed.workgroup,
        );
        for Argument { name, offset, size, kind, .. } in
            description.arguments.iter().filter(|argument| !argument.is_hidden())
        {
            let workspace = packed.workspaces.iter().find(|workspace| workspace.parameter == *name);
            let arg = if *kind == ArgumentKind::ByValue {
                let parameters =
                    rule.parameters.iter().map(|parameter| (&parameter.name, parameter.ty));
                let mut types = parameters
                    .chain(rule.derived.iter().map(|derived| (&derived.name, derived.ty)));
                let is_float = types
                    .any(|(known, ty)| known == name && matches!(ty, ArgType::F32 | ArgType::F64));
                scalar(&packed.kernarg[*offset as usize..][..*size as usize], is_float)
            } else if let Some(workspace) = workspace {
                CaseArg::Scratch(workspace.bytes)
            } else if let Some(output) = trial
                .outputs()
                .find(|output| *name == output.name || output.shares.as_ref() == Some(name))
            {
                let file = file_name(&output.name);
                let earlier = case.args.iter().position(
                    |arg| matches!(arg, CaseArg::Output { expected, .. } if *expected == file),
                );
                earlier.map_or_else(|| add_output(&mut case, output), CaseArg::SameAs)
            } else if trial.inputs.iter().any(|input| input.name == *name) {
                CaseArg::buffer(file_name(name))
            } else {
                CaseArg::Null
            };
            case.args.push(arg);
        }
        case.files.extend(
            trial
                .inputs
                .iter()
                .map(|input| (file_name(&input.name), input.image(input.layout.poison()))),
        );
        Ok(case)
    }
}

fn file_name(argument: &str) -> String {
    format!("{argument}.bin")
}

fn scalar(bytes: &[u8], is_float: bool) -> CaseArg {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    match (bytes.len(), is_float) {
        (4, true) => CaseArg::F32(f32::from_bits(bits as u32)),
        (4, false) => CaseArg::I32(bits as i32),
        (_, true) => CaseArg::F64(f64::from_bits(bits)),
        (_, false) => CaseArg::I64(bits as i64),
    }
}

/// Adds the expected output, with the range that verification allows for each element. The buffer
/// starts as poison, so that an element that is never stored cannot pass.
fn add_output(case: &mut Case, output: &Output) -> CaseArg {
    let (layout, name, expected) = (&output.layout, &output.name, file_name(&output.name));
    let image = |errors: f64| {
        layout.image(layout.poison(), |index| {
            let expected = output.expected(index);
            let margin = if errors == 0.0 { 0.0 } else { errors * expected.error };
            output.stored(expected.value + margin)
        })
    };
    let [low, exact, high] = [-1.0, 0.0, 1.0].map(image);
    if low != exact || high != exact {
        let bounds = Bounds { low: format!("{name}.low.bin"), high: format!("{name}.high.bin") };
        case.files.extend([(bounds.low.clone(), low), (bounds.high.clone(), high)]);
        case.bounds.insert(expected.clone(), bounds);
    }
    let initial = output.shares.as_deref().map_or_else(|| format!("{name}.initial.bin"), file_name);
    if output.shares.is_none() {
        case.files.insert(initial.clone(), vec![layout.poison(); exact.len()]);
    }
    case.files.insert(expected.clone(), exact);
    let dtype = if layout.data_type == DataType::Xf32 { DataType::F32 } else { layout.data_type };
    CaseArg::Output { expected, initial: Some(initial), dtype, rtol: 0.0, atol: 0.0 }
}
