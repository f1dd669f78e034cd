//! Rewrites `gpu-arch`'s opcode tables.

fn main() -> anyhow::Result<()> {
    opcode_tables::update()
}
