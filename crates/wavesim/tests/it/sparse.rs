//! Sparse and 4-bit products, against the dense product of matrices placed as the manuals' tables say.

use crate::v2;

/// Code that gives each lane its own elements, `bits` wide, in the registers from `first`.
fn place(first: u32, bits: u32, lanes: &[Vec<u32>]) -> String {
    let mut code = String::new();
    for (lane, elements) in lanes.iter().enumerate() {
        for (register, dword) in (first..).zip(elements.chunks(32 / bits as usize)) {
            let dword =
                dword.iter().rfold(0, |dword, element| dword << bits | element & !(!0 << bits));
            code += &format!("s_mov_b32 s8, {dword} | v_writelane_b32 v{register}, s8, {lane} | ");
        }
    }
    code
}

/// Multiplies a seeded A of 16 rows, with indices if `sparse`, by a B of `k` rows. `row_of_b` gives the
/// row that an element of a group of lanes holds; A's lanes hold consecutive runs.
fn check(
    target: &str,
    instruction: &str,
    bits: u32,
    k: usize,
    row_of_b: fn(usize, usize) -> usize,
) {
    let (lanes, sparse) = (if target == "gfx1201" { 32 } else { 64 }, instruction.contains("mac"));
    let (groups, mut random) = (lanes / 16, fastrand::Rng::with_seed(1));
    let mut matrix = || Vec::from_iter((0..16 * k).map(|_| random.i32(-8..8)));
    let (mut a, b) = (matrix(), matrix());
    let (mut of_a, mut indices) = (vec![Vec::new(); lanes], vec![Vec::new(); lanes]);
    for (four, values) in a.chunks_mut(4).enumerate() {
        let lane = 4 * four / k + 4 * four % k / (k / groups) * 16;
        let kept = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]][random.usize(..6)];
        for (index, value) in (0..).zip(values) {
            if sparse && !kept.contains(&index) {
                *value = 0;
            } else {
                of_a[lane].push(*value as u32);
                indices[lane].push(index);
            }
        }
    }
    let column = |lane: usize| {
        Vec::from_iter((0..k / groups).map(|e| b[row_of_b(lane / 16, e) * 16 + lane % 16] as u32))
    };
    let of_b = Vec::from_iter((0..lanes).map(column));
    let clear: String = (2..10).map(|index| format!("v_mov_b32 v{index}, 1 | ")).collect();
    let operands =
        [place(12, bits, &of_a), place(16, bits, &of_b), place(30, 2, &indices)].concat();
    let got = v2(
        target,
        &format!("{clear}{operands}v_lshlrev_b32 v31, 16, v30 | s_nop 4 | {instruction}"),
    );
    for (lane, &got) in got[..lanes].iter().enumerate() {
        let row = lane / 16 * 16 / groups;
        let want: i32 = (0..k).map(|step| a[row * k + step] * b[step * 16 + lane % 16]).sum();
        assert_eq!(got as i32, want + 1, "{instruction}, lane {lane}");
    }
}

#[test]
fn sparse_mfmas_multiply_the_expanded_matrix() {
    let narrow = "v_smfmac_i32_16x16x64_i8 v[2:5], v[12:13], v[16:19], v31 abid:1";
    check("gfx942", narrow, 8, 64, |group, element| 16 * group + element);
    let wide = "v_smfmac_i32_16x16x128_i8 v[2:5], v[12:15], v[16:23], v30";
    check("gfx950", wide, 8, 128, |group, element| element / 16 * 64 + 16 * group + element % 16);
}

#[test]
fn sparse_and_four_bit_wmmas_multiply_the_expanded_matrix() {
    let signed = |instruction| format!("{instruction} neg_lo:[1,1,0]");
    let sparse = signed("v_swmmac_i32_16x16x32_iu8 v[2:9], v[12:13], v[16:19], v31 index_key:1");
    check("gfx1201", &sparse, 8, 32, |group, element| 16 * group + element);
    let dense = signed("v_wmma_i32_16x16x32_iu4 v[2:9], v[12:13], v[16:17], v[2:9]");
    check("gfx1201", &dense, 4, 32, |group, element| 16 * group + element);
    let both = signed("v_swmmac_i32_16x16x64_iu4 v[2:9], v[12:13], v[16:19], v30");
    check("gfx1201", &both, 4, 64, |group, element| 32 * group + element);
}
