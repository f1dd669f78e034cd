//! Running a kernel's code object against the interpreter of its graph.

use codegen::graph::{Arguments, Buffer, Graph, Number};
use isa::ArgValue;

use crate::{
    Error, Run, Simulator, Subject, Verification,
    coverage::Coverage,
    machine::{Machine, Usage},
    reference::Conditions,
};

impl Subject<'_> {
    /// Runs the code object on the simulator with every check on, and compares every buffer with
    /// what [`Graph::interpret`] leaves in it.
    ///
    /// There is no tolerance to choose: each element must lie in the range that the interpreter
    /// derives from the graph's own roundings.
    pub fn verify_against(
        &self,
        graph: &Graph,
        arguments: &Arguments,
    ) -> Result<Verification, Error> {
        let target = self.program.target;
        let (reference, code) = (graph.interpret(target, arguments)?, self.decoded()?);
        let (problem, mut runs, mut coverage) =
            (describe(arguments), Vec::new(), Coverage::new(&code));
        for conditions in Conditions::both(target, 0) {
            let (mut simulator, mut values) = (Simulator::new(), arguments.scalars().clone());
            let mut outputs = Vec::new();
            for buffer in reference.buffers() {
                let usage = if buffer.stores > 0 { Usage::Output } else { Usage::Input };
                let address =
                    simulator.reserve(&buffer.name, buffer.initial.len() as u64, 0, usage)?;
                simulator.write(address, &buffer.initial)?;
                values.set(&buffer.name, ArgValue::Pointer(address));
                outputs.extend((usage == Usage::Output).then_some((buffer, address)));
            }
            let packed = simulator.pack(self.description, &mut values)?;
            let mut run = Run::new(&problem, "the given buffers", conditions.description);
            let report = conditions.launch(&code, &packed).run(&mut simulator.memory)?;
            coverage.add(&report);
            run.findings = report.findings;
            for (buffer, address) in outputs {
                judge(buffer, &simulator.download(address, buffer.initial.len())?, &mut run);
            }
            runs.push(run);
            if !runs.iter().all(Run::passed) {
                break;
            }
        }
        Ok(self.conclude(&problem, runs, &coverage))
    }
}

fn judge(buffer: &Buffer, bytes: &[u8], run: &mut Run) {
    let (name, before) = (&buffer.name, run.undetermined);
    for (index, (&want, got)) in buffer.elements.iter().zip(buffer.decode(bytes)).enumerate() {
        if want == Number::Undetermined {
            run.undetermined += 1;
            continue;
        }
        run.elements += 1;
        if let Number::Float { value, low, high, .. } = want {
            run.largest_error = run.largest_error.max((got.value() - value).abs());
            run.tolerance = run.tolerance.max(high - value).max(value - low);
        }
        if !want.holds(got) {
            run.fault(|| format!("{name}[{index}] is {got}, and should be {want}"));
        }
    }
    if run.undetermined - before >= buffer.stores {
        run.fault(|| format!("nothing in {name} can be checked: all of it comes from unset memory, or tips on rounding"));
    }
}

fn describe(arguments: &Arguments) -> String {
    let scalars = arguments.scalars().iter().map(|(name, value)| match value {
        ArgValue::Int(value) => format!("{name} = {value}"),
        ArgValue::Float(value) => format!("{name} = {value}"),
        _ => format!("{name} = {value}"),
    });
    let scalars: Vec<_> = scalars.collect();
    if scalars.is_empty() { "its one size".to_owned() } else { scalars.join(", ") }
}
