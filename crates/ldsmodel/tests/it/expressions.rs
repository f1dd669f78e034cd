use ldsmodel::lane_addresses;

/// The expected values are a C compiler's, for `l` = 5 and `w` = 2.
#[test]
fn operators_follow_c() {
    for (text, value) in [
        ("1 + 2 * l << 1", 22),
        ("l & 3 == 1", 0),
        ("l | w ^ 3 & 6", 5),
        ("20 - l - w", 13),
        ("-l / w + 10", 8),
        ("-l % 3 + 10", 8),
        ("l < 6 == w > 1", 1),
        ("~l & 0xF", 10),
        ("!l + !!w + 010 + 0b11 + 4u", 16),
        ("l > 9 ? 1 : w ? 2 : 3", 2),
        ("l ? 40 / l : 0", 8),
        ("(l && 5 / l) + (!l || 5 % l)", 1),
    ] {
        assert_eq!(lane_addresses(text, 2, 6).unwrap()[5], value, "{text}");
    }
}

#[test]
fn lists_may_be_typed_in_several_ways() {
    for text in ["0,16,32", "0 16 32", "[0, 0x10, 32,]", " 0\r\n16\r\n32\r\n", "0, 8+8, 16*l"] {
        assert_eq!(lane_addresses(text, 0, 3).unwrap(), [0, 16, 32], "{text}");
    }
}

#[test]
fn mistakes_name_their_cause() {
    for (text, message) in [
        ("64 / (l - 1) & 0", "lane 1 in wave 0 has a division by zero"),
        ("4 - 4*l", "lane 2 in wave 0 is -4"),
        ("1 << 99", "shift"),
        ("1 << 62 << 2", "overflows"),
        ("16l", "column 1: expected an integer, `l` (lane), `w` (wave) or `(`, not `16l`"),
        ("16 l", "column 4: expected an operator"),
        ("4*tid", "`tid`"),
        ("1.5*l", "`1.5`"),
        ("(l", "expected `)`"),
        ("4 × l", "column 3"),
        ("", "column 1"),
        ("0, 4", "2 addresses for 3 active lanes"),
        (&"(".repeat(1000), "nests deeper"),
        (&"l+".repeat(9000), "longer than"),
    ] {
        let error = lane_addresses(text, 0, 3).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}
