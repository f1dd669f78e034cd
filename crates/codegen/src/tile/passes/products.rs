//! Chooses each product's matrix instruction, and lays its operands out for that.

use gpu_arch::{DataType, MatrixInstruction, MatrixOperand};

use super::{
    Settings,
    bypass::unshared_load,
    renumbering::{Span, halved, of_instruction, renumbered},
    scales::{Freedom, Pins},
};
use crate::{
    Error, Mapping, Resource, Result,
    expr::ValueId,
    graph::Reindexing,
    layout::{Digit, Digits, LANE, Layout, REGISTER, WAVE, count, dividing_power_of_two},
    tile::{
        BlockId, Kernel, Kind, Op, OpId, Operand, Order, Packing, Space, Tiling, Uses,
        has_tensor_loads, is_read_singly, transposing_read,
    },
};

/// Bits that one lane reads or stores at once.
const WIDE_BITS: u32 = 128;
/// The sums of a wave that uses each of its fragments many times.
const LARGE_SHARE: u32 = 128 * 128;
/// The most matrix instructions in each wave: of one product, and of all.
const MAX_INSTRUCTIONS: u32 = 4096;
const MAX_TOTAL_INSTRUCTIONS: u32 = 1 << 18;

pub(super) fn run(kernel: &mut Kernel, settings: &Settings) -> Result<()> {
    let (uses, mut total) = (Uses::new(kernel), 0);
    for &op in uses.ops() {
        if !kernel[op].is_product() {
            continue;
        }
        let Choice { tiling, sums, factors } =
            Chooser { kernel, uses: &uses, settings }.choose(op)?;
        total += tiling.len();
        for (what, count, most) in [
            ("a product takes", tiling.len(), MAX_INSTRUCTIONS),
            ("the products take", total, MAX_TOTAL_INSTRUCTIONS),
        ] {
            if count > most {
                let message = format!(
                    "{what} {count} matrix instructions in each wave; at most {most} can be"
                );
                return Err(Error::limit(Resource::KernelSize, message));
            }
        }
        let result = kernel[op].result();
        kernel[result].space = Space::Registers(sums.clone());
        kernel[op].kind = Kind::Product(Some(tiling));
        for (operand, layout) in
            kernel[op].operands.iter_mut().zip([sums].into_iter().chain(factors))
        {
            operand.layout = Some(layout);
        }
    }
    Ok(())
}

/// What `instruction` covers of each side of a product, if side `first` is its A.
fn sides_of(instruction: &MatrixInstruction, first: usize) -> [u32; 2] {
    [0, 1].map(|side| if side == first { instruction.m } else { instruction.n })
}

/// A product's tiling, and the layouts that follow from it.
struct Choice {
    tiling: Tiling,
    sums: Layout,
    factors: Vec<Layout>,
}

/// What takes a product's result in the end. It is best served by runs along `axis`.
#[derive(Clone, Copy)]
struct Consumer {
    axis: usize,
    /// The width of the elements that it takes.
    bits: u32,
    /// It is another product, which sums along that axis within each wave. Otherwise it is a store.
    is_product: bool,
}

/// Where an operand whose K is not contiguous in memory is transposed.
enum Transposition {
    InRegisters,
    WhenRead,
}

struct Chooser<'a> {
    kernel: &'a Kernel,
    uses: &'a Uses,
    settings: &'a Settings,
}

impl Chooser<'_> {
    fn choose(&self, op: OpId) -> Result<Choice> {
        let (kernel, operands, result) =
            (self.kernel, &self.kernel[op].operands[1..], self.kernel[op].result());
        let (types, batch) = (kernel.factor_types(op), kernel.batch(op));
        let (shape, k) = ([batch.sizes[0], batch.sizes[1]], batch.sizes[2]);
        let consumer = self.consumer(result);
        // An operand that comes from another product stays in its registers as the instruction's B.
        let chained = (0..2).find(|&side| self.follows_product(&operands[side]));
        let first =
            chained.map(|side| 1 - side).or(consumer.map(|consumer| consumer.axis)).unwrap_or(0);
        let block = operands.get(2).map(|scales| operands[0].shape[1] / scales.shape[1]);
        let least_side = self.least_side(op).filter(|_| batch.count == 1);
        let instruction =
            self.instruction(types, first, block, [shape[0], shape[1], k], least_side)?;
        let sizes = sides_of(instruction, first);
        let in_one_wave = chained.is_some() || consumer.is_some_and(|consumer| consumer.is_product);
        let (whole, weights) = (in_one_wave.then_some(first), self.read_weights(op));
        let wave_grid = self.wave_grid(shape, batch.count, sizes, whole, weights)?;
        // The width in memory of each side's elements, if its lanes are to load them themselves.
        let loaded_bits = [0, 1].map(|side| {
            let load = unshared_load(kernel, self.uses, self.settings, op, side, wave_grid)?;
            let tile = &kernel[kernel[load].result()];
            Some(
                (tile.ty.bits() * tile.shape[0] * tile.shape[1]
                    / (operands[side].shape[0] * operands[side].shape[1]))
                    .max(4),
            )
        });
        let repeats = [0, 1].map(|side| shape[side] / wave_grid[side] / sizes[side]);
        let (sides, layers) = (
            [0, 1].map(|side| Span { size: sizes[side], repeats: repeats[side] }),
            k / instruction.k,
        );

        let role = |side| if side == first { MatrixOperand::A } else { MatrixOperand::B };
        let replicates = kernel.processor().matrix_unit().replicates_inputs;
        let inputs = [0, 1].map(|side| {
            let input = of_instruction(&instruction.layout(role(side), types[side]), side != first);
            if replicates { halved(&input) } else { input }
        });
        let output =
            of_instruction(&instruction.layout(MatrixOperand::C, instruction.accumulator), false);

        // Any order of K gives the same sums, as long as both operands and no scales share it.
        let lane_bits = inputs[0].len() * types[0].bits();
        let is_free = block.is_none() && types[0].bits() == types[1].bits();
        let may_reorder = is_free && lane_bits <= WIDE_BITS;
        let depth = if may_reorder && !replicates {
            dividing_power_of_two(layers, WIDE_BITS / lane_bits)
        } else {
            1
        };
        let loaded_runs = (0..2)
            .filter(|&side| chained.is_none() && self.transposition(op, side).is_none())
            .filter_map(|side| Some(WIDE_BITS / loaded_bits[side]?));
        let k_run = match (may_reorder, is_free) {
            (true, _) => loaded_runs.fold(inputs[0].len() * depth, u32::max),
            (false, true) => WIDE_BITS / types[0].bits(),
            (false, false) => 1,
        };
        let order = if self.is_used_up(op) { Order::Tuples } else { Order::Steps };
        let may_pack =
            order == Order::Steps && batch.count == 1 && !in_one_wave && loaded_bits == [None; 2];
        let pins = if may_pack { self.pins(op, instruction, sides, layers) } else { None };
        let pins = pins.unwrap_or_default();
        let k_pins: Vec<_> = pins[0].blocks.iter().map(|pin| pin * block.unwrap_or(1)).collect();
        let span = Span { size: instruction.k, repeats: layers };
        let along_k = match self.short_run(op).filter(|_| is_free && !may_reorder) {
            Some(run) => span.in_short_runs(&inputs[0], 1, run),
            None => span.in_runs(&inputs[0], 1, k_run, &k_pins),
        };

        // Likewise any order of rows, as long as A and the results share it.
        let along_side = [0, 1].map(|side| {
            let consumer = consumer.filter(|consumer| consumer.axis == side && side == first);
            let bits = loaded_bits[side].unwrap_or(types[side].bits());
            let transposition = self.transposition(op, side).map(|usual| {
                if loaded_bits[side].is_some() { Transposition::InRegisters } else { usual }
            });
            let run = match (transposition, consumer) {
                (
                    Some(Transposition::InRegisters),
                    None | Some(Consumer { is_product: false, .. }),
                ) => {
                    return sides[side].interleaved(WIDE_BITS / bits);
                }
                // Transposing reads of narrow elements need more neighbours than a reordering leaves.
                (Some(Transposition::WhenRead), _) if bits < 16 => 1,
                // Wider stores are not worth reads that leave every other run of banks idle.
                (Some(Transposition::WhenRead), Some(Consumer { is_product: false, .. }))
                    if bits * output.run(0) < WIDE_BITS && chained.is_none() =>
                {
                    1
                }
                (_, Some(Consumer { is_product: true, .. })) if replicates => output.len(),
                (_, consumer) => consumer.map_or(1, |consumer| WIDE_BITS / consumer.bits),
            };
            sides[side].in_runs(&output, usize::from(side != first), run, &pins[side].rows)
        });
        let waves =
            [0, 1].map(|side| Digit::new(wave_grid[side], side, shape[side] / wave_grid[side]));

        // Each instruction takes `size` of the factor's K, which `along_k` renumbers.
        let factor = |position: usize, one: &Layout, size: u32, along_k: &Digits| {
            let (side, k_axis) = (position % 2, Tiling::k_axis(position));
            let Packing { repeats: across, steps: deep } = if position < 2 {
                Packing { repeats: 1, steps: depth }
            } else {
                pins[side].packing()
            };
            let further = [
                Digit::new(across, 0, sizes[side]),
                Digit::new(deep, 1, size),
                Digit::new(repeats[side] / across, 0, sizes[side] * across),
                Digit::new(layers / deep, 1, size * deep),
            ];
            let spare = Digit::replicas(kernel.threads().wave_size / count(one.lanes()));
            let all = one.with(REGISTER, one.registers().iter().copied().chain(further));
            let all = all.with(LANE, one.lanes().iter().copied().chain([spare]));
            let own = |digit: Digit| {
                if digit.axis == side {
                    Digit { axis: 1 - k_axis, ..digit }
                } else {
                    Digit::replicas(digit.size)
                }
            };
            let (axis, length) = if batch.splits_k(side) {
                (k_axis, size * layers)
            } else {
                (1 - k_axis, shape[side])
            };
            renumbered(&all, [(&along_side[side], 1 - k_axis), (along_k, k_axis)]).with(
                WAVE,
                waves.map(own).into_iter().chain([Digit::new(batch.count, axis, length)]),
            )
        };
        let mut factors: Vec<_> =
            (0..2).map(|side| factor(side, &inputs[side], instruction.k, &along_k)).collect();
        if let Some(block) = block {
            factors.extend((0..2).map(|side| {
                let role =
                    if side == first { MatrixOperand::ScaleA } else { MatrixOperand::ScaleB };
                let one = of_instruction(&instruction.layout(role, DataType::E8m0), false);
                let blocks = Span { size: instruction.k / block, repeats: layers };
                factor(2 + side, &one, blocks.size, &blocks.in_runs(&one, 1, 1, &pins[side].blocks))
            }));
        }

        let tuples = [0, 1].map(|side| sides[side].digit(usize::from(side != first)));
        let all = output.with(REGISTER, output.registers().iter().copied().chain(tuples));
        let sums = renumbered(&all, [first, 1 - first].map(|side| (&along_side[side], side)));
        let (steps, packings) = (layers / depth, pins.each_ref().map(Pins::packing));
        let tiling =
            Tiling { instruction, first, wave_grid, repeats, steps, depth, order, packings };
        let waves = waves.into_iter().chain([Digit::new(batch.count, 0, shape[0])]);
        Ok(Choice { tiling, sums: sums.with(WAVE, waves).with_tuple(output.len()), factors })
    }

    /// What packs each side's scales, if `product` has loaded scales of which a lane gives one.
    fn pins(
        &self,
        product: OpId,
        instruction: &MatrixInstruction,
        sides: [Span; 2],
        layers: u32,
    ) -> Option<[Pins; 2]> {
        let (kernel, block) = (self.kernel, instruction.scale_block?);
        if instruction.layout(MatrixOperand::ScaleA, DataType::E8m0).elements() > 1 {
            return None;
        }
        // A plane of 6-bit elements is free the sooner if K keeps its order.
        let is_even = kernel.factor_types(product).iter().all(|ty| ty.bits().is_power_of_two());
        let span = Span { size: instruction.k / block, repeats: layers };
        let blocks = Freedom { span, may_reorder: is_even };
        let [left, right] = [0, 1].map(|side| {
            let scales = kernel.plain(&kernel[product].operands[3 + side])?;
            let rows = match self.transposition(product, side) {
                None => Freedom { span: sides[side], may_reorder: true },
                Some(Transposition::WhenRead) => Freedom { span: sides[side], may_reorder: false },
                Some(Transposition::InRegisters) => return None,
            };
            Some(Pins::new(&kernel[self.uses.definition(scales)], [rows, blocks]))
        });
        let mut pins = [left?, right?];
        if pins[0].blocks != pins[1].blocks {
            pins.iter_mut().for_each(|pins| pins.blocks.clear());
        }
        Some(pins)
    }

    /// Whether `product` starts from zero, and only the map after it reads its result, which it merges
    /// into another tile. A map of the result alone can take its registers instead.
    fn is_used_up(&self, product: OpId) -> bool {
        let kernel = self.kernel;
        let is_map = |&user: &OpId| {
            matches!(kernel[user].kind, Kind::Map { .. })
                && kernel[user].guard().is_none()
                && kernel.whole_values(&kernel[user].operands[0]).count() > 1
                && self.uses.position(user) == self.uses.position(product) + 1
        };
        kernel.is_zero(&kernel[product].operands[0])
            && self.uses.users(kernel[product].result()).iter().all(is_map)
    }

    /// The most consecutive K that each lane of `product` is to have, if that is limited.
    ///
    /// Tensor loads can only pad, and no padding parts lines that are 16 apart. So beside those, runs
    /// are no longer than one transposing read, which then takes neighbouring lines.
    fn short_run(&self, product: OpId) -> Option<u32> {
        let (processor, [ty, _]) = (self.kernel.processor(), self.kernel.factor_types(product));
        let is_turned = (0..2).any(|side| self.transposition(product, side).is_some());
        let read = transposing_read(processor, ty.bits());
        read.filter(|_| is_turned && has_tensor_loads(processor))
            .map(|read| 8 * read.bytes / ty.bits())
    }

    /// What reading a row of each side costs, if `product` has elements that are parts of bytes. Those
    /// are read across their lines at half the rate.
    fn read_weights(&self, product: OpId) -> Option<[u32; 2]> {
        let is_narrow = self.kernel.factor_types(product).map(|ty| ty.bits() < 8);
        let is_turned =
            |side| matches!(self.transposition(product, side), Some(Transposition::WhenRead));
        let weight = |side: usize| 1 + u32::from(is_narrow[side] && is_turned(side));
        is_narrow.contains(&true).then(|| [0, 1].map(weight))
    }

    /// The rows that an instruction of `product` needs against bank conflicts, if that matters.
    ///
    /// A transposing read takes those rows from each line. Where they are only half of a vector, it finds
    /// half of the banks. The LDS can afford that for one factor, or for waves that read seldom.
    fn least_side(&self, product: OpId) -> Option<u32> {
        let (kernel, [left, right]) = (self.kernel, self.kernel.factor_types(product));
        let [rows, columns] = kernel[kernel[product].result()].shape;
        let is_turned =
            |side| matches!(self.transposition(product, side), Some(Transposition::WhenRead));
        (rows * columns / kernel.waves < LARGE_SHARE && is_turned(0) && is_turned(1))
            .then(|| WIDE_BITS / left.bits().max(right.bits()).next_power_of_two())
    }

    /// The fastest instruction that fits, with side `first` as its A. The narrow ones draw the least
    /// power, but it is no narrower than `least_side` if the waves can share such a one.
    fn instruction(
        &self,
        types: [DataType; 2],
        first: usize,
        block: Option<u32>,
        [m, n, k]: [u32; 3],
        least_side: Option<u32>,
    ) -> Result<&'static MatrixInstruction> {
        let (processor, a, b) = (self.kernel.processor(), types[first], types[1 - first]);
        let Mapping { waves, instruction: asked, .. } = self.settings.mapping;
        let able = processor.matrix_instructions().filter(|instruction| {
            instruction.accepts(a, b)
                && instruction.scale_block == block
                && instruction.blocks == 1
                && [instruction.accumulator, instruction.result] == [a.accumulator(); 2]
        });
        let sizes = |instruction: &MatrixInstruction| [instruction.m, instruction.n, instruction.k];
        let best = able
            .clone()
            .filter(|instruction| {
                // An oblong one must not rule out any grid of waves.
                let suits_any_grid = instruction.m == instruction.n
                    || [m, n][first].is_multiple_of(waves * instruction.m);
                asked.map_or(suits_any_grid, |asked| asked == sizes(instruction))
            })
            .filter(|instruction| {
                let [rows, columns] = sides_of(instruction, first);
                m % rows == 0 && n % columns == 0 && k % instruction.k == 0
            })
            .min_by_key(|instruction| {
                let is_wide = least_side.is_some_and(|least| instruction.n >= least)
                    && self.wave_grid([m, n], 1, sides_of(instruction, first), None, None).is_ok();
                let rate = instruction.flops() / instruction.cycles(a, b);
                (!is_wide, instruction.n, u32::MAX - rate)
            });
        best.ok_or_else(|| {
            let mut shapes: Vec<_> = able.map(|each| format!("{}x{}x{}", each.m, each.n, each.k)).collect();
            shapes.sort();
            shapes.dedup();
            let scaled = block.map_or(String::new(), |block| format!(" with scales for each {block} of K"));
            Error::unsupported(match asked {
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

    /// The grid that reads the fewest fragments, preferably with one wave along `whole`, for each of a
    /// batch of `count` products. Among equals, it is the cheapest by any `weights`, and then squarest.
    fn wave_grid(
        &self,
        shape: [u32; 2],
        count: u32,
        sizes @ [height, width]: [u32; 2],
        whole: Option<usize>,
        weights: Option<[u32; 2]>,
    ) -> Result<[u32; 2]> {
        let Mapping { waves, wave_grid, .. } = self.settings.mapping;
        if !waves.is_multiple_of(count) {
            return Err(Error::unsupported(format!(
                "{waves} waves cannot share a batch of {count} products; use a multiple of {count}"
            )));
        }
        let (waves, wave_grid) = (waves / count, wave_grid.filter(|_| count == 1));
        let grids = (1..=waves).filter(|&n| waves.is_multiple_of(n)).map(|n| [n, waves / n]);
        grids
            .filter(|grid| wave_grid.is_none_or(|asked| asked == *grid))
            .filter(|grid| (0..2).all(|axis| shape[axis].is_multiple_of(grid[axis] * sizes[axis])))
            .min_by_key(|grid| {
                let [rows, columns] = [0, 1].map(|side| shape[side] / grid[side]);
                let weighed =
                    |[left, right]: [u32; 2]| (left * rows + right * columns, grid[0] + grid[1]);
                (whole.map(|axis| grid[axis]), rows + columns, weights.map(weighed))
            })
            .ok_or_else(|| {
                let asked = match wave_grid {
                    Some([rows, columns]) => format!("a {rows}x{columns} grid of {waves} waves"),
                    None => format!("{waves} waves"),
                };
                Error::unsupported(format!(
                    "{asked} cannot share a {}x{} tile in whole {height}x{width} instructions",
                    shape[0], shape[1]
                ))
            })
    }

    /// Follows `result` through elementwise work, loops and branches to a store or another product.
    fn consumer(&self, result: ValueId) -> Option<Consumer> {
        let kernel = self.kernel;
        let (mut reached, mut found, mut next) = (vec![result], Vec::new(), 0);
        while let Some(&value) = reached.get(next) {
            next += 1;
            for &user in self.uses.users(value).iter().rev() {
                let op = &kernel[user];
                let reading =
                    op.operands.iter().enumerate().filter(|(_, operand)| {
                        kernel.whole_values(operand).any(|read| read == value)
                    });
                for (position, operand) in reading {
                    let bits = kernel.exprs.ty(operand.expr).bits();
                    match (&op.kind, position) {
                        (Kind::Store { access, .. }, 0) => found.push(Consumer {
                            axis: access.contiguous,
                            bits,
                            is_product: false,
                        }),
                        (Kind::Product(_), 1 | 2) => found.push(Consumer {
                            axis: Tiling::k_axis(position - 1),
                            bits,
                            is_product: true,
                        }),
                        _ => {
                            let onward = self.continuations(user, position);
                            let new: Vec<_> = onward
                                .into_iter()
                                .filter(|value| !reached.contains(value))
                                .collect();
                            reached.extend(new);
                        }
                    }
                }
            }
        }
        found.into_iter().min_by_key(|consumer| (!consumer.is_product, consumer.bits))
    }

    /// The values that keep the layout of the operand of `op` at `position`.
    fn continuations(&self, op: OpId, position: usize) -> Vec<ValueId> {
        let kernel = self.kernel;
        let owner = match (&kernel[op].kind, position) {
            (
                Kind::Product(_) | Kind::Map { .. } | Kind::Reindex(Reindexing { repeat: 1, .. }),
                0,
            ) => return vec![kernel[op].result()],
            (Kind::Yield, _) => self.uses.owner(self.uses.block(op)).unwrap_or(op),
            _ => op,
        };
        let carried =
            |body: BlockId| vec![kernel[body].arguments[position], kernel[owner].results[position]];
        kernel[owner].body().map_or(Vec::new(), carried)
    }

    /// Whether `operand` is made from a tile that is not loaded, and so probably from a product.
    fn follows_product(&self, operand: &Operand) -> bool {
        let is_computed = |value| match &self.kernel[self.uses.definition(value)] {
            Op { kind: Kind::Load { .. } | Kind::Reindex(_), .. } => false,
            Op { kind: Kind::Transpose, operands, .. } => self.follows_product(&operands[0]),
            _ => true,
        };
        self.kernel.whole_values(operand).any(is_computed)
    }

    /// How the operand on `side` of `product` is turned round, if K is not contiguous in its load.
    fn transposition(&self, product: OpId, side: usize) -> Option<Transposition> {
        let (kernel, operand) = (self.kernel, &self.kernel[product].operands[1 + side]);
        let load = self.uses.principal_load(kernel, operand, self.uses.block(product))?;
        let bits = kernel.exprs.ty(operand.expr).bits();
        let is_read = transposing_read(kernel.processor(), bits).is_some() || is_read_singly(bits);
        let is_turned = kernel[load].contiguous_axis()? == side;
        is_turned.then_some(if is_read {
            Transposition::WhenRead
        } else {
            Transposition::InRegisters
        })
    }
}
