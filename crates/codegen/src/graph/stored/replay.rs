//! Takes the steps of a stored graph on a new builder.

use gpu_arch::DataType;

use super::{
    LoadError,
    step::{Id, Literal, Step, StoredTensor},
};
use crate::{
    expr::Type,
    graph::{
        Axis, Blocking, Builder, Graph, GraphError, Pointer, Tensor, Value, control::Opened,
        draft::Checked,
    },
};

#[derive(Clone, Copy)]
pub(super) enum Item<'g> {
    Value(Value<'g>),
    Pointer(Pointer<'g>),
}

pub(super) struct Replay<'g> {
    kernel: &'g Builder,
    pub(super) items: Vec<Item<'g>>,
    /// The loops and branches that have not ended, outermost first.
    open: Vec<Opened<'g>>,
}

pub(super) fn replay(name: &str, steps: &[Step]) -> Result<Graph, LoadError> {
    let kernel = Builder::new(name);
    let mut replay = Replay::new(&kernel);
    replay.mistake().map_err(LoadError::Graph)?;
    for (position, step) in steps.iter().enumerate() {
        replay.take_checked(step).map_err(|cause| LoadError::Step { position, cause })?;
    }
    if !replay.open.is_empty() {
        return Err(LoadError::Graph(misuse("a `loop` or `when` has no `end`; add one")));
    }
    kernel.finish().map_err(LoadError::Graph)
}

fn misuse(message: impl Into<String>) -> GraphError {
    GraphError::Usage(message.into())
}

impl<'g> Replay<'g> {
    pub(super) fn new(kernel: &'g Builder) -> Self {
        Self { kernel, items: Vec::new(), open: Vec::new() }
    }

    /// Takes a step, and gives any mistake that the builder has found.
    pub(super) fn take_checked(&mut self, step: &Step) -> Checked<()> {
        self.take(step).and_then(|()| self.mistake())
    }

    fn mistake(&self) -> Checked<()> {
        self.kernel.draft().error.clone().map_or(Ok(()), Err)
    }

    fn take(&mut self, step: &Step) -> Checked<()> {
        let kernel = self.kernel;
        let pointer = match *step {
            Step::Pointer(ref name, ty) => kernel.pointer(name, ty),
            Step::Scratch(policy, ty, elements) => {
                kernel.scratch(policy, ty, self.value(elements)?)
            }
            Step::Offset(pointer, elements) => self.pointer(pointer)?.offset(self.value(elements)?),
            _ => {
                let values = self.values_of(step)?;
                self.items.extend(values.into_iter().map(Item::Value));
                return Ok(());
            }
        };
        self.items.push(Item::Pointer(pointer));
        Ok(())
    }

    /// Takes a step that defines no pointer.
    fn values_of(&mut self, step: &Step) -> Checked<Vec<Value<'g>>> {
        let kernel = self.kernel;
        Ok(vec![match *step {
            Step::Size(ref name) => kernel.size(name),
            Step::Scalar(ref name, ty) => kernel.scalar(name, ty),
            Step::Constant(ty, literal) => self.constant(ty, literal)?,
            Step::Zeros(shape, ty) => kernel.zeros(shape, ty),
            Step::Filled(shape, ty, Literal(value)) => kernel.filled(shape, ty, value),
            Step::Indices(axis, count) => kernel.indices(axis, count),
            Step::Apply(ref name, ref operands) => apply(name, &self.values(&operands.0)?)?,
            Step::Along(ref name, value, axis) => along(name, self.value(value)?, axis)?,
            Step::Cast(value, ty) => self.value(value)?.cast(ty),
            Step::Broadcast(value, shape) => self.value(value)?.broadcast(shape),
            Step::Bitcast(value, ty) => self.value(value)?.bitcast(ty),
            Step::Slice(value, axis, start, length) => {
                self.value(value)?.slice(axis, start, length)
            }
            Step::Repeat(value, axis, count) => self.value(value)?.repeat(axis, count),
            Step::Concatenate(a, b, axis) => self.value(a)?.concatenate(self.value(b)?, axis),
            Step::Interleave(a, b, axis) => self.value(a)?.interleave(self.value(b)?, axis),
            Step::IsNull(pointer) => self.pointer(pointer)?.is_null(),
            Step::Load(ref tensor, origin, shape) => {
                self.tensor(tensor)?.load(self.pair(origin)?, shape)
            }
            Step::FetchAdd(ref tensor, origin, value) => {
                self.tensor(tensor)?.fetch_add(self.pair(origin)?, self.value(value)?)
            }
            Step::AtomicAdd(pointer, amount) => {
                self.pointer(pointer)?.atomic_add(self.value(amount)?)
            }
            Step::Grid([x, y, z]) => {
                return Ok(kernel.grid(self.value(x)?, self.value(y)?, self.value(z)?).into());
            }
            Step::Loop { range, ref initial, unpipelined } => {
                let (start, end) = self.pair(range)?;
                let range = kernel.range(start, end);
                let range = if unpipelined { range.unpipelined() } else { range };
                let opened = range.open(&self.values(initial)?);
                return Ok(self.open.push_mut(opened).inputs.clone());
            }
            Step::When { condition, ref initial } => {
                let opened = kernel.open_branch(self.value(condition)?, &self.values(initial)?);
                return Ok(self.open.push_mut(opened).inputs.clone());
            }
            Step::End(ref next) => {
                let opened =
                    self.open.pop().ok_or_else(|| misuse("no `loop` or `when` is open"))?;
                if next.len() != opened.carried {
                    let (given, carried) = (next.len(), opened.carried);
                    return Err(misuse(format!(
                        "`end` gives {given} values, but {carried} are carried"
                    )));
                }
                return Ok(kernel.close(opened, &self.values(next)?));
            }
            _ => return self.take_effect(step).map(|()| Vec::new()),
        }])
    }

    /// Takes a step that defines nothing.
    fn take_effect(&self, step: &Step) -> Checked<()> {
        match *step {
            Step::Optional(pointer) => _ = self.pointer(pointer)?.optional(),
            Step::NeededIf(pointer, condition) => {
                _ = self.pointer(pointer)?.needed_if(self.value(condition)?)
            }
            Step::Store(ref tensor, origin, value) => {
                self.tensor(tensor)?.store(self.pair(origin)?, self.value(value)?)
            }
            Step::Atomic(ref name, ref tensor, origin, value) => {
                let (tensor, origin, value) =
                    (self.tensor(tensor)?, self.pair(origin)?, self.value(value)?);
                match name.as_str() {
                    "add" => tensor.atomic_add(origin, value),
                    "max" => tensor.atomic_max(origin, value),
                    "min" => tensor.atomic_min(origin, value),
                    _ => {
                        return Err(misuse(format!(
                            "there is no atomic `{}`",
                            name.escape_debug()
                        )));
                    }
                }
            }
            Step::Assert(condition, ref message) => {
                self.kernel.assert(self.value(condition)?, message)
            }
            Step::Release => self.kernel.release(),
            Step::Acquire => self.kernel.acquire(),
            _ => unreachable!("{step:?} defines something"),
        }
        Ok(())
    }

    fn constant(&self, ty: DataType, Literal(value): Literal) -> Checked<Value<'g>> {
        match ty {
            DataType::I32 | DataType::I64
                if value.fract() != 0.0 || value.abs() >= 2f64.powi(53) =>
            {
                Err(GraphError::Type(format!("{value} is no whole number below 2^53")))
            }
            DataType::I32 | DataType::I64 | DataType::F32 | DataType::F64 => {
                Ok(self.kernel.build(|draft| draft.literal(value, Type::Data(ty))))
            }
            _ => Err(GraphError::Type(format!("a constant cannot be {ty}; use `filled`"))),
        }
    }

    fn item(&self, id: Id) -> Checked<Item<'g>> {
        let defined = self.items.len();
        let missing =
            || misuse(format!("nothing has the number {id}; the steps so far define {defined}"));
        self.items.get(id).copied().ok_or_else(missing)
    }

    fn value(&self, id: Id) -> Checked<Value<'g>> {
        match self.item(id)? {
            Item::Value(value) => Ok(value),
            Item::Pointer(_) => Err(misuse(format!("{id} is a pointer, where a value is needed"))),
        }
    }

    fn pointer(&self, id: Id) -> Checked<Pointer<'g>> {
        match self.item(id)? {
            Item::Pointer(pointer) => Ok(pointer),
            Item::Value(_) => Err(misuse(format!("{id} is a value, where a pointer is needed"))),
        }
    }

    fn values(&self, ids: &[Id]) -> Checked<Vec<Value<'g>>> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    fn pair(&self, [first, second]: [Id; 2]) -> Checked<(Value<'g>, Value<'g>)> {
        Ok((self.value(first)?, self.value(second)?))
    }

    fn tensor(&self, stored: &StoredTensor) -> Checked<Tensor<'g>> {
        let (pointer, stride) = (self.pointer(stored.pointer)?, self.value(stored.stride)?);
        let (rows, columns) = self.pair(stored.size)?;
        let tensor = match (&stored.blocking, stored.column_major) {
            (None, false) => pointer.row_major(rows, columns, stride),
            (None, true) => pointer.column_major(rows, columns, stride),
            (Some(bits), false) => pointer.blocked(rows, columns, stride, Blocking::new(bits)),
            (Some(_), true) => return Err(misuse("a blocked tensor cannot be column-major")),
        };
        Ok(stored.unpadded.iter().fold(tensor, |tensor, &axis| tensor.unpadded(axis)))
    }
}

fn apply<'g>(name: &str, operands: &[Value<'g>]) -> Checked<Value<'g>> {
    /// Each method under its own name.
    macro_rules! by_name {
        ($a:ident $others:tt: $($method:ident)*; else $otherwise:expr) => {
            match name {
                $(stringify!($method) => $a.$method$others,)*
                _ => $otherwise,
            }
        };
    }
    use std::ops::*;
    let unknown = || {
        let count = operands.len();
        Err(misuse(format!("there is no operation `{}` of {count} values", name.escape_debug())))
    };
    Ok(match *operands {
        [a] => {
            by_name!(a(): neg not abs round any_tie exp exp2 ln log2 recip sqrt rsqrt sigmoid tanh transpose;
            else return unknown())
        }
        [a, b] => {
            by_name!(a(b): add sub mul div rem div_ceil bitand bitor bitxor shl shr min max fmin fmax
            lt le gt ge eq ne matmul default_to; else return unknown())
        }
        [a, b, c] => {
            by_name!(a(b, c): select add_product add_batched_product; else return unknown())
        }
        [sums, a, scale_a, b, scale_b] if name == "add_scaled_product" => {
            sums.add_scaled_product((a, scale_a), (b, scale_b))
        }
        [sums, a, scale_a, b, scale_b] if name == "add_batched_scaled_product" => {
            sums.add_batched_scaled_product((a, scale_a), (b, scale_b))
        }
        _ => return unknown(),
    })
}

fn along<'g>(name: &str, value: Value<'g>, axis: Axis) -> Checked<Value<'g>> {
    Ok(match name {
        "sum" => value.sum_along(axis),
        "max" => value.max_along(axis),
        "min" => value.min_along(axis),
        "fmax" => value.fmax_along(axis),
        "fmin" => value.fmin_along(axis),
        "cumulative_sum" => value.cumulative_sum(axis),
        "cumulative_max" => value.cumulative_max(axis),
        "cumulative_min" => value.cumulative_min(axis),
        _ => {
            return Err(misuse(format!(
                "there is no operation `{}` along an axis",
                name.escape_debug()
            )));
        }
    })
}
