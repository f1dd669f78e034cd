//! Reads a list of problems, whether it was typed by hand, saved by a spreadsheet or shipped with a
//! library.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use wavesmith::GemmProblem;

/// The most distinct problems in a list.
const MOST: usize = 10_000;
/// The headings of M, N, K and the batch.
const HEADINGS: [&[&str]; 4] = [&["m"], &["n"], &["k"], &["batch", "batch_count", "b"]];
/// The labels of a table's row of totals, which is no problem.
const TOTALS: [&str; 4] = ["total", "totals", "subtotal", "grand total"];
/// The characters that may separate cells, in order of preference. Only the first that a line
/// contains is used, so the comma in `64x8,192x128` is not a separator.
const SEPARATORS: [u8; 6] = *b";|x,\t ";

/// What a spreadsheet writes in a cell that has no value. The `#` of these does not start a
/// comment.
const CELL_ERRORS: [&str; 6] = ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"];

/// The cells of one line, without empty ones at its end.
struct Row {
    line: usize,
    cells: Vec<String>,
    /// The number of cells, counting the empty ones at the end.
    width: usize,
}

/// Which cells of a row hold M, N, K and the batch.
struct Columns {
    positions: [Option<usize>; 4],
    count: usize,
}

/// The distinct problems of a list. Under a header that has M, N and K it is a table, whose other
/// columns and title are ignored. Otherwise each line is M, N, K and perhaps a batch.
pub(super) fn parse(text: &str) -> Result<Vec<GemmProblem>> {
    let text = text.to_lowercase().replace("\r\n", "\n").replace('\r', "\n").replace('×', "x");
    let lines: Vec<_> = text.lines().collect();
    let header = lines.iter().enumerate().find_map(|(index, line)| {
        let has_headings = ["m", "n", "k"].iter().all(|letter| line.contains(letter));
        let parts = |&separator: &u8| {
            let cells = || rows(uncommented(line), separator, 0).pop().map(|row| row.cells);
            line.contains(separator as char) && cells().is_some_and(|cells| is_header(&cells))
        };
        Some((index, SEPARATORS.into_iter().filter(|_| has_headings).find(parts)?))
    });
    let typed = |(index, line): (usize, &&str)| {
        let line = uncommented(line).replace('\t', " ");
        let separator = SEPARATORS.into_iter().find(|&separator| line.contains(separator as char));
        rows(&line, separator.unwrap_or(b' '), index)
    };
    let rows: Vec<_> = match header {
        Some((first, separator)) if separator != b' ' => {
            // Above the header, keep the lines that read as problems by themselves, and skip
            // titles.
            let above = lines[..first].iter().enumerate().flat_map(typed);
            let above = above.filter(|row| problem(&row.cells, None).is_ok());
            // A `#` within a quoted cell is text.
            let table = lines[first..].iter().map(|&line| match uncommented(line) {
                content if content.matches('"').count() % 2 == 0 => content,
                _ => line,
            });
            above.chain(rows(&table.collect::<Vec<_>>().join("\n"), separator, first)).collect()
        }
        _ => {
            let title = header.map_or(0, |(first, _)| first);
            let spaced = |(index, line): (usize, &&str)| match header {
                Some(_) if index >= title && line.split_whitespace().nth(2).is_some() => {
                    rows(uncommented(line), b' ', index)
                }
                _ => typed((index, line)),
            };
            let all = lines.iter().enumerate().flat_map(spaced);
            all.filter(|row| row.line > title || problem(&row.cells, None).is_ok()).collect()
        }
    };
    problems(&rows)
}

fn problems(rows: &[Row]) -> Result<Vec<GemmProblem>> {
    let (mut problems, mut seen, mut columns) = (Vec::new(), HashSet::new(), None);
    let unheaded = rows.iter().take_while(|row| !is_header(&row.cells));
    // Without a header, ignore a column that is empty in every row.
    let filled = |row: &Row| {
        (0..row.cells.len()).filter(|&at| !row.cells[at].is_empty()).collect::<Vec<_>>()
    };
    let used: HashSet<_> = unheaded.flat_map(filled).collect();
    for (position, row @ Row { line, cells, .. }) in rows.iter().enumerate() {
        let place = || format!("line {line}");
        if is_header(cells) {
            columns = Some(Columns::new(row, rows.get(position + 1)).with_context(place)?);
            continue;
        }
        if columns.is_some()
            && cells.iter().any(|cell| TOTALS.contains(&cell.trim_end_matches(':')))
        {
            continue;
        }
        let is_kept = |at: &usize| columns.is_some() || used.contains(at);
        let cells: Vec<_> = (0..cells.len()).filter(is_kept).map(|at| cells[at].clone()).collect();
        let problem = problem(&cells, columns.as_ref()).with_context(place)?;
        if seen.insert([problem.m, problem.n, problem.k, problem.batch]) {
            problems.push(problem);
        }
        ensure!(problems.len() <= MOST, "a list has at most {MOST} problems; split it");
    }
    ensure!(
        !problems.is_empty(),
        "it lists no problem; write one on each line, as in 64x4096x4096"
    );
    Ok(problems)
}

/// `line` without its comment. A `#` that fills a whole cell is the heading of an index column, and
/// not a comment.
fn uncommented(line: &str) -> &str {
    let is_comment = |&at: &usize| {
        let heads_index = line[at + 1..].starts_with([',', ';', '\t']);
        !heads_index && !CELL_ERRORS.iter().any(|error| line[at..].starts_with(error))
    };
    &line[..line.match_indices('#').map(|(at, _)| at).find(is_comment).unwrap_or(line.len())]
}

/// Splits `text` into rows, leaving out blank lines and Markdown's rules. `above` is the number of
/// lines before `text` in the file.
fn rows(text: &str, separator: u8, above: usize) -> Vec<Row> {
    if text.trim().is_empty() {
        return Vec::new();
    }
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let records = reader.from_reader(text.as_bytes()).into_records().flatten();
    let row = |record: csv::StringRecord| {
        let position = record.position()?;
        let blank_lines = text.bytes().skip(position.byte() as usize).take_while(|&b| b == b'\n');
        let cells = record.iter().filter(|cell| separator != b' ' || !cell.is_empty());
        let mut cells: Vec<_> = cells.map(|cell| cell.trim_matches('"').to_owned()).collect();
        let width = cells.len();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let is_rule = cells.iter().all(|cell| cell.chars().all(|mark| "-:=`".contains(mark)));
        let line = above + position.line() as usize + blank_lines.count();
        (!is_rule).then_some(Row { line, cells, width })
    };
    records.filter_map(row).collect()
}

fn is_header(cells: &[String]) -> bool {
    HEADINGS[..3].iter().all(|names| cells.iter().any(|cell| names.contains(&cell.as_str())))
}

impl Columns {
    /// The columns under `header`. `first` is the row below it.
    fn new(header: &Row, first: Option<&Row>) -> Result<Self> {
        // pandas prints a first column of row numbers from 0, which has no heading.
        let is_numbered = |row: &Row| row.cells.len() == header.width + 1 && row.cells[0] == "0";
        let shift = usize::from(first.is_some_and(is_numbered));
        let mut positions = [None; 4];
        for (position, cell) in (shift..).zip(&header.cells) {
            if let Some(size) = HEADINGS.iter().position(|names| names.contains(&cell.as_str())) {
                let name = HEADINGS[size][0].to_uppercase();
                ensure!(positions[size].is_none(), "two columns give {name}; remove one");
                positions[size] = Some(position);
            }
        }
        Ok(Self { positions, count: header.width + shift })
    }
}

fn problem(cells: &[String], columns: Option<&Columns>) -> Result<GemmProblem> {
    let plain = [0, 1, 2, 3].map(|position| (position < cells.len().max(3)).then_some(position));
    let Columns { positions, count } = *columns.unwrap_or(&Columns { positions: plain, count: 4 });
    if cells.len() > count || positions.iter().flatten().any(|&position| position >= cells.len()) {
        bail!("expected M, N, K and perhaps a batch, as in 64x4096x4096 or as the header has them");
    }
    let [m, n, k, batch] = positions.map(|position| position.map_or(Ok(1), |at| size(&cells[at])));
    Ok(GemmProblem::new(m?, n?, k?).with_batch(batch?))
}

fn size(cell: &str) -> Result<u32> {
    // A leading zero or a point before three digits marks thousands, as in `4,096` or `8.000`.
    let has_thousands =
        cell.split_once('.').is_some_and(|(_, rest)| rest.len() == 3 && !rest.contains('e'));
    let is_whole = |size: &f64| size.fract() == 0.0 && (1.0..=u32::MAX.into()).contains(size);
    let size = cell.parse().ok().filter(is_whole).map(|size| size as u32);
    size.filter(|_| !cell.starts_with('0') && !has_thousands).with_context(|| {
        format!("`{cell:.20}` is no size; write plain numbers from 1 up, as in 64x4096x4096")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_give_the_same_problems() {
        let expected = [GemmProblem::new(1, 20, 300), GemmProblem::new(4, 5, 6).with_batch(7)];
        for text in [
            "1x20x300\n4x5x6x7",
            "1.000000e+00 2.0E1 3e+02\n4.00 5 6 7",
            ",1,,20,300\n,4,,5,6,7",
            "M,,N,K,,batch\n1,,20,300,,1\n4,,5,6,,7",
            "name,M,N,K,batch\nqkv,1,20,300,1\nup,4,5,6,7\nTotal,5,25,306,8",
            "1.0, 20, 300,\r4×5×6×7",
            "# decode\r\n\r\n1 X 20 X 300  # one token\r\n4\t5\t6\t7\r\n",
            "\"K\";\"Batch\";\"M\";\"N\"\n300;1;1;20\n;;;\n6;7;4;5\n",
            "Tuned sizes, MI300X\n\n,cu_num,M,N,K,kernel,B\n0,304,1,20,300,\"ck<16x64, #2>\",1\n\
             1,304,4,5,6,\"two\nlines\",7\n2,256,4,5,6,,7\n",
            "#\tname\tK\tN\tM\tbatch_count\n1\tqkv proj\t300\t20\t1\t1\n2\t\t6\t5\t4\t7",
            "Sizes\n| M | N | K | batch | tile |\n|--:|---|---|---|---|\n| 1 | 20 | 300 | 1 | 16x64 |\n\
             | 4 | 5 | 6 | 7 | 32x64 |",
            "A frame\n   M   N    K  batch   tile\n0  1  20  300  1  16x64\n1  4   5    6  7  32x64",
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
m n k M",
            "us,m,n,k
1.5,64,8,192,128",
            "
1x2x3.000",
            "1,2,3
1,,2,3",
            "
1.28e+01,2,3",
            "1,2,3
#DIV/0!,2,3",
            "
1,2,3,#N/A",
        ] {
            assert_eq!(parse(text).unwrap_err().to_string(), "line 2", "{text}");
        }
    }
}
