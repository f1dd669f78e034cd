use super::Row;
pub(super) static ROWS: [Row; 0] = [];
