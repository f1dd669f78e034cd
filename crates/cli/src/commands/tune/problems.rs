//! Lists of problems, as people type them or spreadsheets save them.

use anyhow::{Context, Result, bail, ensure};
use wavesmith::GemmProblem;

/// The most problems in a list.
const MOST: usize = 10_000;
const COLUMNS: [&str; 4] = ["m", "n", "k", "batch"];

/// What a spreadsheet writes in a cell that has no value. These start no comment.
const CELL_ERRORS: [&str; 6] = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"];

/// One problem per line: M, N, K and perhaps a batch. A header line may put them in another order.
pub(super) fn parse(text: &str) -> Result<Vec<GemmProblem>> {
    let mut problems = Vec::new();
    let mut header = None;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.to_lowercase();
        let fields = fields(&line);
        let column = |field: &&str| COLUMNS.iter().position(|name| name == field);
        if fields.iter().any(|field| column(field).is_some()) {
            let columns = fields.iter().map(|field| {
                column(field).with_context(|| {
                    format!("the column `{field:.20}` is none of M, N, K and batch; remove it")
                })
            });
            header = Some(
                columns.collect::<Result<Vec<_>>>().with_context(|| format!("line {number}"))?,
            );
        } else if !fields.is_empty() {
            let problem = problem(&fields, header.as_deref());
            problems.push(problem.with_context(|| format!("line {number}"))?);
        }
        ensure!(problems.len() <= MOST, "a list has at most {MOST} problems; split it");
    }
    ensure!(
        !problems.is_empty(),
        "it lists no problem; write one on each line, as in 64x4096x4096"
    );
    Ok(problems)
}

/// A line has one kind of separator, so that the comma of `64x8,192x128` parts nothing.
fn fields(line: &str) -> Vec<&str> {
    let is_comment = |at: &usize| !CELL_ERRORS.iter().any(|error| line[*at..].starts_with(error));
    let comment = line.match_indices('#').map(|(at, _)| at).find(is_comment);
    let content = &line[..comment.unwrap_or(line.len())];
    let separator = [';', 'x', '×', ','].into_iter().find(|&separator| content.contains(separator));
    let fields: Vec<_> = match separator {
        Some(separator) => content.split(separator).map(str::trim).collect(),
        None => content.split_whitespace().collect(),
    };
    let unquoted = fields.into_iter().map(|field| {
        field.strip_prefix('"').and_then(|field| field.strip_suffix('"')).unwrap_or(field)
    });
    let mut fields: Vec<_> = unquoted.collect();
    while fields.pop_if(|field| field.is_empty()).is_some() {}
    fields
}

fn problem(fields: &[&str], header: Option<&[usize]>) -> Result<GemmProblem> {
    let columns = header.unwrap_or(&[0, 1, 2, 3][..fields.len().clamp(3, 4)]);
    let mut sizes = [None; 4];
    for (field, &column) in fields.iter().zip(columns) {
        // A leading zero is the mark of a thousands separator, as in `8,192` or `4,096`.
        let size = field
            .strip_suffix(".0")
            .unwrap_or(field)
            .parse::<u32>()
            .ok()
            .filter(|_| !field.starts_with('0'));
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
            "1.0, 20, 300,\r4×5×6×7",
            "# decode\r\n\r\n1 X 20 X 300  # one token\r\n4\t5\t6\t7\r\n",
            "\"K\";\"Batch\";\"M\";\"N\"\n300;1;1;20\n;;;\n6;7;4;5\n",
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn mistakes_name_their_line() {
        for text in [
            "1x2x3
1x2",
            "
64,4,096,128",
            "
64x8,192x128",
            "
64,\"8,192\",128",
            "m,n,k
1,2,3,4",
            "
m n k type",
            "
1x2x3.000",
            "
1,,2,3",
            "1,2,3
#DIV/0!,2,3",
            "
1,2,3,#N/A",
        ] {
            assert_eq!(parse(text).unwrap_err().to_string(), "line 2", "{text}");
        }
    }
}
