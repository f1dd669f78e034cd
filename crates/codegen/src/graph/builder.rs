//! Starts a graph, and declares its arguments, grid and constants.

use std::cell::{RefCell, RefMut};

use gpu_arch::DataType;
use isa::{ArgType, Parameter, ScratchPolicy};

use super::{
    Axis, Graph, GraphError, IntoValue, Node, Pointer, Term, Value,
    draft::{Checked, Draft, MAX_TILE_ELEMENTS},
    stored::{Defined, Literal, Step},
};
use crate::expr::{Expr, Facts, Type, Variance};

/// Describes what one workgroup of a kernel computes.
///
/// Operations do not fail one by one: the first mistake is kept, and [`Builder::finish`] returns it.
#[derive(Debug)]
pub struct Builder {
    pub(super) state: RefCell<Draft>,
}

impl Builder {
    /// Starts the kernel called `name`, with a grid of one workgroup.
    pub fn new(name: &str) -> Self {
        Self { state: RefCell::new(Draft::new(name)) }
    }

    /// An i32 argument that is not negative, such as a size or a stride.
    pub fn size(&self, name: &str) -> Value<'_> {
        self.value_step(&|_| Step::Size(name.to_owned()), &|| {
            self.build(|draft| {
                let parameter = Parameter::new(name, ArgType::I32).with_range(0..=i32::MAX.into());
                draft.parameter(parameter, Type::I32)
            })
        })
    }

    /// An argument of type i32, i64, f32 or f64.
    pub fn scalar(&self, name: &str, ty: DataType) -> Value<'_> {
        self.value_step(&|_| Step::Scalar(name.to_owned(), ty), &|| {
            self.build(|draft| {
                let argument = match ty {
                    DataType::I32 => ArgType::I32,
                    DataType::I64 => ArgType::I64,
                    DataType::F32 => ArgType::F32,
                    DataType::F64 => ArgType::F64,
                    _ => {
                        return Err(GraphError::Type(format!(
                            "argument `{name}` cannot be {ty}; make it i32, i64, f32 or f64"
                        )));
                    }
                };
                draft.parameter(Parameter::new(name, argument), Type::Data(ty))
            })
        })
    }

    /// An argument that points to elements of type `ty`.
    pub fn pointer(&self, name: &str, ty: DataType) -> Pointer<'_> {
        self.pointer_step(&|_| Step::Pointer(name.to_owned(), ty), &|| {
            let parameter = Parameter::new(name, ArgType::Pointer);
            self.draft().graph.pointees.push((name.to_owned(), ty));
            Pointer::new(self.build(|draft| draft.parameter(parameter, Type::I64)), ty)
        })
    }

    /// Room for `elements` elements in the workspace that the caller lends under `policy`.
    pub fn scratch<'g>(
        &'g self,
        policy: ScratchPolicy,
        ty: DataType,
        elements: impl IntoValue<'g>,
    ) -> Pointer<'g> {
        let elements = elements.into_value(self);
        self.pointer_step(&|ids| Step::Scratch(policy, ty, ids.of(elements)), &|| {
            let bytes = elements.cast(DataType::I64) * ty.bits().div_ceil(8);
            let address = self.build(|draft| {
                draft.known_at_launch(bytes, "the size of scratch memory")?;
                let leaf = Expr::Scratch(draft.graph.scratch.len() as u32);
                draft.graph.scratch.push((policy, bytes.term.expr));
                draft.graph.scratch_types.push(ty);
                Ok(draft.scalar_leaf(leaf, Facts::new(Type::I64, Variance::Uniform)))
            });
            Pointer::new(address, ty)
        })
    }

    /// Launches `x` by `y` by `z` workgroups, and returns this workgroup's index along each.
    ///
    /// A launch is refused if a size overflows, or on gfx12 if `y` or `z` is above 65,535.
    pub fn grid<'g>(
        &'g self,
        x: impl IntoValue<'g>,
        y: impl IntoValue<'g>,
        z: impl IntoValue<'g>,
    ) -> [Value<'g>; 3] {
        let sizes = [x.into_value(self), y.into_value(self), z.into_value(self)];
        self.enter();
        self.attempt(|draft| match std::mem::replace(&mut draft.has_grid, true) {
            true => Err(GraphError::Usage("a kernel has one grid; call `grid` once".to_owned())),
            false => Ok(()),
        });
        let indices = std::array::from_fn(|axis| {
            self.build(|draft| {
                let size = draft.known_at_launch(sizes[axis], "the grid")?;
                draft.graph.grid[axis] = draft.index(sizes[axis], "the grid")?;
                if draft.graph.exprs.as_int(size) == Some(1) {
                    return Ok(Term { expr: draft.graph.exprs.int(0), shape: [1, 1] });
                }
                let last = (draft.graph.exprs.facts(size).max - 1).max(0);
                let facts = Facts::new(Type::I32, Variance::Uniform).within(0, last);
                Ok(draft.scalar_leaf(Expr::Workgroup(axis as u8), facts))
            })
        });
        self.record(Defined::Values(&indices), &|ids| Step::Grid(sizes.map(|size| ids.of(size))));
        indices
    }

    /// A scalar constant: i32 for an integer, f32 for a float.
    pub fn constant<'g>(&'g self, value: impl IntoValue<'g>) -> Value<'g> {
        value.into_value(self)
    }

    /// A tile of zeros.
    pub fn zeros(&self, shape: [u32; 2], ty: DataType) -> Value<'_> {
        self.value_step(&|_| Step::Zeros(shape, ty), &|| {
            self.build(|draft| Ok(Term { expr: draft.graph.exprs.zero(Type::Data(ty)), shape }))
        })
    }

    /// A tile whose every element is `value`, converted to `ty`.
    pub fn filled(&self, shape: [u32; 2], ty: DataType, value: f64) -> Value<'_> {
        self.value_step(&|_| Step::Filled(shape, ty, Literal(value)), &|| {
            self.build(|draft| {
                let number = draft.literal(value, Type::Data(ty).widened())?;
                Ok(Term { shape, ..draft.cast(number, Type::Data(ty))? })
            })
        })
    }

    /// The numbers from 0 to `count - 1` along `axis`: a single column for [`Axis::Rows`], and a
    /// single row for [`Axis::Columns`].
    pub fn indices(&self, axis: Axis, count: u32) -> Value<'_> {
        self.value_step(&|_| Step::Indices(axis, count), &|| {
            self.build(|draft| {
                let mut shape = [1, 1];
                shape[axis as usize] = count;
                let facts =
                    Facts::new(Type::I32, Variance::Lane).within(0, MAX_TILE_ELEMENTS as i64);
                let exprs = &mut draft.graph.exprs;
                let coordinate = Expr::Coordinate(axis as u8);
                Ok(Term {
                    expr: if count == 1 { exprs.int(0) } else { exprs.leaf(coordinate, facts) },
                    shape,
                })
            })
        })
    }

    /// States that `condition` holds.
    ///
    /// Outside loops and branches, a condition on integer arguments alone is checked at launch,
    /// which is refused with `message`. Any other is checked by the kernel, as
    /// [`Options`](crate::Options) says.
    pub fn assert(&self, condition: Value<'_>, message: &str) {
        self.effect_step(&|ids| Step::Assert(ids.of(condition), message.to_owned()), &|| {
            self.attempt(|draft| {
                let condition = draft.condition(condition, "an assertion")?;
                let message = message.to_owned();
                if draft.open.len() == 1 && draft.graph.exprs.has_launch_form(condition) {
                    draft.graph.preconditions.push((condition, message));
                } else {
                    draft.push(Node::Assert { condition, message })?;
                }
                Ok(())
            });
        })
    }

    /// The graph, or the first mistake in it.
    pub fn finish(&self) -> Result<Graph, GraphError> {
        let draft = self.draft();
        match &draft.error {
            Some(error) => Err(error.clone()),
            None if draft.open.len() > 1 => Err(GraphError::Usage(
                "`finish` was called inside a loop or branch; call it after them".to_owned(),
            )),
            None => {
                let mut graph = draft.graph.clone();
                graph.steps.clone_from(&draft.recorder.steps);
                graph.require_pointers(&draft.needs);
                Ok(graph)
            }
        }
    }

    pub(super) fn draft(&self) -> RefMut<'_, Draft> {
        self.state.borrow_mut()
    }

    /// Runs one step unless an earlier one failed, and keeps its mistake.
    pub(super) fn attempt<T>(&self, step: impl FnOnce(&mut Draft) -> Checked<T>) -> Option<T> {
        let mut draft = self.draft();
        if draft.error.is_some() {
            return None;
        }
        step(&mut draft).map_err(|error| draft.error = Some(error)).ok()
    }

    /// Like [`Self::attempt`], with a placeholder for the value of a step that failed.
    pub(super) fn build(&self, step: impl FnOnce(&mut Draft) -> Checked<Term>) -> Value<'_> {
        let term = self.attempt(|draft| {
            let term = step(draft)?;
            draft.check_limits(term)?;
            Ok(term)
        });
        let placeholder = || Term { expr: self.draft().graph.exprs.int(0), shape: [1, 1] };
        Value { builder: self, term: term.unwrap_or_else(placeholder) }
    }
}
