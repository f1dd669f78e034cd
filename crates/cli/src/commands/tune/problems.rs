//! Lists of problems, as people type them or spreadsheets save them.

use anyhow::{Context, Result, bail, ensure};
use wavesmith::GemmProblem;

/// The most problems in a list.
const MOST: usize = 10_000;
const COLUMNS: [&str; 4] = ["m", "n", "k", "batch"];

/// One problem per line: M, N, K and perhaps a batch. A header line may put them in another order.
pub(super) fn parse(text: &str) -> Result<Vec<GemmProblem>> {
    let mut problems = Vec::new();
    let mut header = None;
    for (number, line) in (1..).zip(text.lines()) {
        let content = line.split('#').next().unwrap_or_default().to_lowercase();
        let fields = content.split(|c: char| c.is_whitespace() || ",;x×\"".contains(c));
        let fields: Vec<_> = fields.filter(|field| !field.is_empty()).collect();
        let columns: Option<Vec<_>> =
            fields.iter().map(|field| COLUMNS.iter().position(|name| name == field)).collect();
        match columns {
            _ if fields.is_empty() => {}
            Some(columns) => header = Some(columns),
            None => problems.push(
                problem(&fields, header.as_deref()).with_context(|| format!("line {number}"))?,
            ),
        }
        ensure!(problems.len() <= MOST, "a list has at most {MOST} problems; split it");
    }
    ensure!(
        !problems.is_empty(),
        "it lists no problem; write one on each line, as in 64x4096x4096"
    );
    Ok(problems)
}

fn problem(fields: &[&str], header: Option<&[usize]>) -> Result<GemmProblem> {
    let columns = header.unwrap_or(&[0, 1, 2, 3][..fields.len().clamp(3, 4)]);
    let mut sizes = [None; 4];
    for (field, &column) in fields.iter().zip(columns) {
        // A leading zero is the mark of a thousands separator, as in `8,192` or `4,096`.
        let size = field.parse::<u32>().ok().filter(|_| !field.starts_with('0'));
        sizes[column] = Some(size.with_context(|| {
            format!("`{field:.20}` is no size; write plain numbers from 1 up, as in 64x4096x4096")
        })?);
    }
    let ([Some(m), Some(n), Some(k), batch], true) = (sizes, fields.len() == columns.len()) else {
        bail!("expected M, N, K and perhaps a batch, as in 64x4096x4096 or as the header has them");
    };
    Ok(GemmProblem::new(m, n, k).with_batch(batch.unwrap_or(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_give_the_same_problems() {
        let expected = [GemmProblem::new(1, 20, 300), GemmProblem::new(4, 5, 6).with_batch(7)];
        for text in [
            "1x20x300\n4x5x6x7",
            "# decode\r\n\r\n1 X 20 X 300  # one token\r\n4\t5\t6\t7\r\n",
            "\"K\";\"Batch\";\"M\";\"N\"\n300;1;1;20\n;;;\n6;7;4;5\n",
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn mistakes_name_their_line() {
        for text in ["1x2x3\n1x2", "\n64,4,096,128", "m,n,k\n1,2,3,4", "\nm n k type", "\n1x2x3.0"]
        {
            assert_eq!(parse(text).unwrap_err().to_string(), "line 2", "{text}");
        }
    }
}
