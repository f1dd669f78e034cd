//! Chooses each product's matrix instruction, and lays its operands out for that.

use gpu_arch::{DataType, MatrixInstruction, MatrixOperand, Processor};
use petgraph::graph::NodeIndex;

use super::{
    Uses,
    order::{Hardware, Order},
};
use crate::{
    Error, Mapping, Result,
    expr::{Type, ValueId},
    graph::{Graph, Node, Term},
    layout::{Digit, Layout, dividing_power_of_two},
};

/// Bits that one lane reads or stores at once.
const WIDE_BITS: u32 = 128;

/// How a matrix product runs. Side 0 is the left operand, which spans the result's rows, and side 1
/// the right one, which spans its columns.
#[derive(Debug)]
pub(crate) struct Product {
    pub(crate) instruction: &'static MatrixInstruction,
    pub(crate) types: [DataType; 2],
    /// The side that is the instruction's A. Each lane holds runs of results along it.
    pub(crate) first: usize,
    pub(crate) wave_grid: [u32; 2],
    /// Instructions along each side of one wave's share.
    pub(crate) repeats: [u32; 2],
    /// K is taken in `steps`, each `depth` instructions deep so that fragments fill wide reads.
    pub(crate) steps: u32,
    pub(crate) depth: u32,
    /// Both operands by side, then any scales by side.
    pub(crate) factors: Vec<Factor>,
    pub(crate) accumulator: Layout,
}

/// An operand or its scales. Its registers are fragments: one for each repeat of each step.
#[derive(Debug)]
pub(crate) struct Factor {
    pub(crate) term: Term,
    pub(crate) side: usize,
    pub(crate) k_axis: usize,
    pub(crate) bits: u32,
    pub(crate) layout: Layout,
    /// Elements in a fragment.
    pub(crate) fragment: u32,
}

impl Factor {
    /// Whether both have the same fragments.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.term, &self.layout, self.fragment) == (other.term, &other.layout, other.fragment)
    }

    pub(crate) fn fragment_registers(&self) -> u32 {
        (self.fragment * self.bits).div_ceil(32)
    }
}

/// One matrix instruction of a product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub(crate) step: u32,
    /// Its place within the step's depth.
    pub(crate) layer: u32,
    pub(crate) repeat: [u32; 2],
}

impl Product {
    /// Its instructions in order. Each step goes quadrant by quadrant, so that every fragment rests
    /// for a quarter of the step: time enough to read its successor into the same registers.
    pub(crate) fn slots(&self) -> Vec<Slot> {
        let [rows, columns] =
            self.repeats.map(|count| [0..count.div_ceil(2), count.div_ceil(2)..count]);
        let mut slots = Vec::new();
        for step in 0..self.steps {
            for (rows, columns) in
                rows.iter().flat_map(|rows| columns.iter().map(move |columns| (rows, columns)))
            {
                for layer in 0..self.depth {
                    for column in columns.clone() {
                        slots.extend(rows.clone().map(|row| Slot {
                            step,
                            layer,
                            repeat: [row, column],
                        }));
                    }
                }
            }
        }
        slots
    }

    /// Which of `factor`'s fragments `slot` multiplies.
    pub(crate) fn fragment_at(&self, factor: &Factor, slot: Slot) -> u32 {
        slot.step * self.repeats[factor.side] + slot.repeat[factor.side]
    }

    /// Matrix instructions in each wave.
    pub(crate) fn len(&self) -> u32 {
        self.repeats[0] * self.repeats[1] * self.steps * self.depth
    }

    pub(crate) fn cycles(&self) -> u32 {
        self.instruction.cycles(self.types[0], self.types[1])
    }

    pub(crate) fn accumulator_registers(&self) -> u32 {
        self.accumulator.len() * self.instruction.accumulator.bits() / 32
    }
}

/// What the reader of a product's result would like.
#[derive(Clone, Copy)]
struct Wish {
    /// Runs of results along this axis, of elements this wide.
    axis: usize,
    bits: u32,
    /// It is another product, which sums along that axis within each wave.
    is_product: bool,
}

pub(super) struct Planner<'a> {
    pub(super) graph: &'a Graph,
    pub(super) uses: &'a Uses<'a>,
    pub(super) processor: Processor,
    pub(super) mapping: &'a Mapping,
}

impl Planner<'_> {
    pub(super) fn plan(
        &self,
        operands: [Term; 2],
        scales: Option<[Term; 2]>,
        result: ValueId,
    ) -> Result<Product> {
        let types = operands.map(|term| match self.graph.exprs.ty(term.expr) {
            Type::Data(ty) => ty,
            Type::Bool => DataType::I32,
        });
        let (shape, k) = (self.graph.value(result).shape, operands[0].shape[1]);
        let wish = self.wish(result);
        // An operand that comes from another product stays in its registers as the instruction's B.
        let chained = (0..2).find(|&side| self.follows_product(operands[side]));
        let first = chained.map(|side| 1 - side).or(wish.map(|wish| wish.axis)).unwrap_or(0);
        let block = scales.map(|scales| k / scales[0].shape[1]);
        let instruction =
            self.instruction([types[first], types[1 - first]], block, [shape[0], shape[1], k])?;
        let in_one_wave = chained.is_some() || wish.is_some_and(|wish| wish.is_product);
        let wave_grid = self.wave_grid(shape, instruction.m, in_one_wave.then_some(first))?;
        let repeats = [0, 1].map(|side| shape[side] / wave_grid[side] / instruction.m);

        let role = |side| if side == first { MatrixOperand::A } else { MatrixOperand::B };
        let inputs = [0, 1].map(|side| {
            let layout = instruction.layout(role(side), types[side]);
            Hardware::new(&layout, side != first)
        });
        let output =
            Hardware::new(&instruction.layout(MatrixOperand::C, instruction.accumulator), false);

        // Any order of K gives the same sums, as long as both operands and no scales share it.
        let lane_bits = inputs[0].elements() * types[0].bits();
        let may_reorder =
            block.is_none() && types[0].bits() == types[1].bits() && lane_bits <= WIDE_BITS;
        let layers = k / instruction.k;
        let depth =
            if may_reorder { dividing_power_of_two(layers, WIDE_BITS / lane_bits) } else { 1 };
        let k_run = if may_reorder { inputs[0].elements() * depth } else { 1 };
        let along_k = Order::new(&inputs[0], 1, instruction.k, layers, k_run);

        // Likewise any order of rows, as long as A and the results share it.
        let along_side = [0, 1].map(|side| {
            let wish = wish.filter(|wish| wish.axis == side && side == first);
            let (axis, bits) = (usize::from(side != first), types[side].bits());
            let run = match (self.turning(operands[side], side), wish) {
                (Some(Turning::InRegisters), None | Some(Wish { is_product: false, .. })) => {
                    return Order::interleaved(instruction.m, repeats[side], WIDE_BITS / bits);
                }
                // Transposing reads of narrow elements need more neighbours than a reordering leaves.
                (Some(Turning::WhenRead), _) if bits < 16 => 1,
                (_, wish) => wish.map_or(1, |wish| WIDE_BITS / wish.bits),
            };
            Order::new(&output, axis, instruction.m, repeats[side], run)
        });
        let waves =
            [0, 1].map(|side| Digit::new(wave_grid[side], side, shape[side] / wave_grid[side]));

        let factor =
            |term, side: usize, k_axis: usize, bits, hardware: &Hardware, along_k: &Order| {
                let outer = 1 - k_axis;
                let place = |digit: &Digit| match digit.axis {
                    0 => along_side[side].place(*digit, outer),
                    _ => along_k.place(*digit, k_axis),
                };
                let mut steps = along_k.repeats(k_axis);
                let inner: Vec<_> = steps.by_ref().take(depth.ilog2() as usize).collect();
                let elements = hardware.elements.iter().map(place).chain(inner);
                let lanes = hardware.lanes.iter().map(place);
                let spare = self.processor.limits().wave_size >> hardware.lanes.len();
                let layout = Layout::new(
                    elements.chain(along_side[side].repeats(outer)).chain(steps),
                    lanes.chain([Digit::replicas(spare)]),
                    waves.map(|digit| match digit.axis == side {
                        true => Digit { axis: outer, ..digit },
                        false => Digit::replicas(digit.size),
                    }),
                );
                Factor { term, side, k_axis, bits, layout, fragment: hardware.elements() * depth }
            };
        let mut factors: Vec<_> = (0..2)
            .map(|side| {
                factor(operands[side], side, 1 - side, types[side].bits(), &inputs[side], &along_k)
            })
            .collect();
        if let (Some(scales), Some(block)) = (scales, block) {
            let hardware =
                Hardware::new(&instruction.layout(MatrixOperand::ScaleA, DataType::E8m0), false);
            let blocks = Order::new(&hardware, 1, instruction.k / block, layers, 1);
            factors.extend((0..2).map(|side| factor(scales[side], side, 1, 8, &hardware, &blocks)));
        }

        let place = |digit: &Digit| {
            let side = if digit.axis == 0 { first } else { 1 - first };
            along_side[side].place(*digit, side)
        };
        let tiles = along_side[0].repeats(0).chain(along_side[1].repeats(1));
        let registers = output.elements.iter().map(place).chain(tiles);
        let layout = Layout::new(registers, output.lanes.iter().map(place), waves);
        let accumulator = Layout { tuple: output.elements(), ..layout };
        Ok(Product {
            instruction,
            types,
            first,
            wave_grid,
            repeats,
            steps: layers / depth,
            depth,
            factors,
            accumulator,
        })
    }

    /// The fastest square instruction that fits. The 16x16 ones draw the least power.
    fn instruction(
        &self,
        [a, b]: [DataType; 2],
        block: Option<u32>,
        [m, n, k]: [u32; 3],
    ) -> Result<&'static MatrixInstruction> {
        let processor = self.processor;
        let able = processor.matrix_instructions().filter(|instruction| {
            instruction.accepts(a, b)
                && instruction.scale_block == block
                && (instruction.blocks, instruction.m) == (1, instruction.n)
                && [instruction.accumulator, instruction.result] == [a.accumulator(); 2]
        });
        let sizes = |instruction: &MatrixInstruction| [instruction.m, instruction.n, instruction.k];
        let best = able
            .clone()
            .filter(|instruction| {
                self.mapping.instruction.is_none_or(|asked| asked == sizes(instruction))
            })
            .filter(|instruction| {
                [m, n, k].iter().zip(sizes(instruction)).all(|(size, part)| size % part == 0)
            })
            .min_by_key(|instruction| {
                (instruction.m, u32::MAX - instruction.flops() / instruction.cycles(a, b))
            });
        best.ok_or_else(|| {
            let mut shapes: Vec<_> = able.map(|each| format!("{}x{}x{}", each.m, each.n, each.k)).collect();
            shapes.sort();
            shapes.dedup();
            let scaled = block.map_or(String::new(), |block| format!(" with scales for each {block} of K"));
            Error::unsupported(match self.mapping.instruction {
                _ if shapes.is_empty() => format!("{processor} cannot multiply {a} by {b}{scaled}"),
                Some([x, y, z]) => format!(
                    "a {m}x{n}x{k} product of {a} and {b}{scaled} cannot be made of {x}x{y}x{z} instructions; \
                     {processor} has {}, and the product's sides must be multiples of the one used",
                    shapes.join(", ")
                ),
                None => format!(
                    "a {m}x{n}x{k} product of {a} and {b}{scaled} is no multiple of {processor}'s matrix \
                     instructions, which are {}",
                    shapes.join(", ")
                ),
            })
        })
    }

    /// The grid that reads the fewest fragments, preferably with one wave along `whole`.
    fn wave_grid(&self, shape: [u32; 2], side: u32, whole: Option<usize>) -> Result<[u32; 2]> {
        let waves = self.mapping.waves;
        let grids = (1..=waves).filter(|&n| waves.is_multiple_of(n)).map(|n| [n, waves / n]);
        grids
            .filter(|grid| self.mapping.wave_grid.is_none_or(|asked| asked == *grid))
            .filter(|grid| (0..2).all(|axis| shape[axis].is_multiple_of(grid[axis] * side)))
            .min_by_key(|grid| {
                (whole.map(|axis| grid[axis]), shape[0] / grid[0] + shape[1] / grid[1])
            })
            .ok_or_else(|| {
                let asked = match self.mapping.wave_grid {
                    Some([rows, columns]) => format!("a {rows}x{columns} grid of {waves} waves"),
                    None => format!("{waves} waves"),
                };
                Error::unsupported(format!(
                    "{asked} cannot share a {}x{} tile in whole {side}x{side} instructions",
                    shape[0], shape[1]
                ))
            })
    }

    /// Follows `result` through elementwise work, loops and branches to a store or another product.
    fn wish(&self, result: ValueId) -> Option<Wish> {
        let shape = self.graph.value(result).shape;
        let mut reached = vec![result];
        let mut found = Vec::new();
        let mut next = 0;
        while let Some(&value) = reached.get(next) {
            next += 1;
            let reads = |term: &Term| {
                term.shape == shape && self.graph.exprs.values(term.expr).any(|read| read == value)
            };
            for user in self.uses.users(value) {
                let onward = match &self.graph.nodes[user] {
                    Node::Store { access, value } if reads(value) => {
                        found.push(Wish {
                            axis: access.contiguous,
                            bits: access.ty.bits(),
                            is_product: false,
                        });
                        continue;
                    }
                    Node::Multiply { operands, accumulator, result, .. } => {
                        found.extend((0..2).filter(|&side| reads(&operands[side])).map(|side| {
                            let bits = self.graph.exprs.ty(operands[side].expr).bits();
                            Wish { axis: 1 - side, bits, is_product: true }
                        }));
                        reads(accumulator).then_some(*result).into_iter().collect()
                    }
                    node => self.carried_by(user, node, reads),
                };
                for value in onward {
                    if !reached.contains(&value) {
                        reached.push(value);
                    }
                }
            }
        }
        found.into_iter().min_by_key(|wish| (!wish.is_product, wish.bits))
    }

    /// The values that a loop, branch or yield makes of those of its operands that are `chosen`.
    fn carried_by(
        &self,
        index: NodeIndex,
        node: &Node,
        chosen: impl Fn(&Term) -> bool,
    ) -> Vec<ValueId> {
        let owner = match (node, self.graph.regions[self.uses.region_of(index)].parent) {
            (Node::Yield(_), Some((owner, _))) => &self.graph.nodes[owner],
            _ => node,
        };
        let Some(body) = owner.body() else { return Vec::new() };
        let slots = node.terms().into_iter().enumerate().filter(|(_, term)| chosen(term));
        slots.flat_map(|(slot, _)| [body.carried[slot], body.results[slot]]).collect()
    }

    /// Whether `term` is made from a tile that is not loaded, and so probably from a product.
    fn follows_product(&self, term: Term) -> bool {
        self.graph.exprs.values(term.expr).any(|value| {
            let info = self.graph.value(value);
            info.shape == term.shape && !matches!(self.graph.nodes[info.node], Node::Load { .. })
        })
    }

    /// How `term` is turned round, if it is loaded with its `outer` axis contiguous.
    fn turning(&self, term: Term, outer: usize) -> Option<Turning> {
        match &self.graph.nodes[self.graph.value(self.uses.plain(term)?).node] {
            Node::Load { access, .. } if access.contiguous == outer => {
                let read = super::staging::transposing_read(self.processor, access.ty.bits());
                Some(if read.is_some() { Turning::WhenRead } else { Turning::InRegisters })
            }
            _ => None,
        }
    }
}

/// Where an operand whose K is not contiguous in memory is transposed.
enum Turning {
    InRegisters,
    WhenRead,
}
