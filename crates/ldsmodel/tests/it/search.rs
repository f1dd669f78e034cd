use ldsmodel::{Error, Pattern, Tile};

use crate::{lds, op};

/// The lanes of a 16-row matrix fragment, `width` bytes each.
fn fragment(width: u32) -> Vec<(u32, u32)> {
    (0..64).map(|l| (l % 16, width * (l / 16))).collect()
}

#[test]
fn a_swizzle_clears_an_f16_tile_without_padding() {
    let writes: Vec<_> = (0..64).map(|l| (l / 8, 16 * (l % 8))).collect();
    let reads = fragment(16);
    let patterns =
        [Pattern::new(op("ds_write_b128"), &writes), Pattern::new(op("ds_read_b128"), &reads)];
    for target in ["gfx942", "gfx950"] {
        let found = lds(target).search(&Tile::new(256, 128), &patterns).unwrap();
        assert_eq!((found.conflict_cycles, found.bytes), (0, 32 << 10), "{target}");
        assert!(found.layout.period() <= 8, "{}", found.layout);
    }
}

#[test]
fn padding_serves_where_rows_must_stay_whole() {
    let reads = fragment(16);
    let patterns = [Pattern::new(op("ds_read_b128"), &reads)];
    let tile = Tile::new(64, 128).unit(128);
    let padded = lds("gfx950").search(&tile, &patterns).unwrap();
    assert_eq!((padded.conflict_cycles, padded.layout.mask), (0, 0));
    let cramped = lds("gfx950").search(&tile.budget(64 * 128), &patterns).unwrap();
    assert_eq!((cramped.conflict_cycles, cramped.bytes), (12, 64 * 128));
    let direct = lds("gfx950").search(&tile.lane_contiguous(1024), &patterns).unwrap();
    assert_eq!(direct.layout.pad_every, 8);
}

#[test]
fn padding_aligns_rows_of_an_odd_length() {
    let rows: Vec<_> = (0..64).map(|l| (l, 0)).collect();
    let patterns = [Pattern::new(op("ds_read_b128"), &rows)];
    let found = lds("gfx950").search(&Tile::new(64, 24).unit(24), &patterns).unwrap();
    assert_eq!((found.misaligned, found.layout.to_string()), (false, "48*row + byte".into()));
}

#[test]
fn chosen_layouts_keep_their_promises() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..150 {
        let lds = lds(random.choice(["gfx942", "gfx950"]).unwrap());
        let width = random.choice([4, 8, 16]).unwrap();
        let (rows, row_bytes) = (random.u32(16..40), 4 * width * random.u32(1..9));
        let unit = random.choice([width, 2 * width, 3 * width]).unwrap();
        let (budget, piece) = (rows * row_bytes + random.u32(0..600), 1 << random.u32(0..11));
        let tile = Tile::new(rows, row_bytes).unit(unit).budget(budget).lane_contiguous(piece);
        let (read, lanes) = (ldsmodel::Op::read(width).unwrap(), fragment(width));
        let found = lds.search(&tile, &[Pattern::new(read, &lanes).weight(3)]).unwrap();
        let layout = found.layout;

        let conflicts = |layout: ldsmodel::Layout| {
            let addresses: Vec<_> = lanes.iter().map(|&(r, b)| layout.address(r, b)).collect();
            3 * u64::from(lds.cost(read, &addresses).unwrap().conflict_cycles)
        };
        assert_eq!(found.conflict_cycles, conflicts(layout));
        assert!(found.conflict_cycles <= conflicts(ldsmodel::Layout::plain(row_bytes)));
        assert!(found.bytes <= budget && !found.misaligned);
        assert!(layout.pad == 0 || (layout.pad_every * row_bytes).is_multiple_of(piece));
        let mut taken = vec![false; found.bytes as usize];
        for (row, byte) in (0..rows).flat_map(|row| (0..row_bytes).map(move |byte| (row, byte))) {
            let address = layout.address(row, byte);
            assert!(!std::mem::replace(&mut taken[address as usize], true), "{layout}");
            assert_eq!(address, layout.address(row, byte - byte % unit) + byte % unit);
        }
    }
}

#[test]
fn impossible_tiles_are_refused() {
    let lanes = fragment(16);
    let search = |tile| lds("gfx942").search(&tile, &[Pattern::new(op("ds_read_b128"), &lanes)]);
    assert!(matches!(search(Tile::new(u32::MAX, 128)), Err(Error::OverBudget { .. })));
    assert!(matches!(search(Tile::new(8, 128)), Err(Error::OutsideTile { row: 8, .. })));
    assert!(matches!(search(Tile::new(16, 128).unit(0)), Err(Error::EmptyTile)));
}
