//! Reads the tables of an export by the names of their columns, which differ between releases.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Statement};
use rustc_hash::FxHashMap;

/// The longest text or row.
const MAX_VALUE_BYTES: i32 = 32 << 20;

/// No row takes less of a file, so a table with more rows than that allows is a damaged one whose
/// pages lead to one another.
const SMALLEST_ROW_BYTES: u64 = 4;

pub struct Database {
    connection: Connection,
    /// Only real tables are read. A view could run any query, even one that never ends.
    tables: BTreeSet<String>,
    file_bytes: u64,
    /// The first error that the file has caused.
    damage: RefCell<Option<String>>,
}

impl Database {
    pub fn open(path: &Path) -> anyhow::Result<Database> {
        // With an absolute path, SQLite takes no name for a URI or for `:memory:`.
        let path = std::path::absolute(path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&path, flags)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
        // `writable_schema` makes SQLite read a file that is shorter than its header says.
        connection.execute_batch(
            "PRAGMA writable_schema = ON; PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON",
        )?;
        let mut database = Database {
            connection,
            tables: BTreeSet::from(["sqlite_master".to_owned()]),
            file_bytes: path.metadata()?.len(),
            damage: RefCell::default(),
        };
        let mut tables = BTreeSet::new();
        database.scan("sqlite_master", |row| {
            if row.text("type") == Some("table".into()) && row.number::<u32>("rootpage") > Some(0) {
                tables.extend(row.text("name"));
            }
            Ok(())
        })?;
        database.tables = tables;
        Ok(database)
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    pub fn damage(&self) -> Option<String> {
        self.damage.borrow().clone()
    }

    /// Gives each row of a table to `take`, up to any damage. An export has no empty tables.
    pub fn scan(&self, table: &str, take: impl FnMut(&Row) -> io::Result<()>) -> io::Result<()> {
        self.scan_where(table, "1", take)
    }

    pub fn scan_where(
        &self,
        table: &str,
        condition: &str,
        mut take: impl FnMut(&Row) -> io::Result<()>,
    ) -> io::Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let query = format!("SELECT * FROM {table} WHERE {condition}");
        let Some(mut statement) = self.unless_damaged(self.connection.prepare(&query)) else {
            return Ok(());
        };
        let Some(columns) = self.unless_damaged(self.columns_of(table)) else {
            return Ok(());
        };
        let mut rows = statement.raw_query();
        for _ in 0..=self.file_bytes / SMALLEST_ROW_BYTES {
            let Some(Some(values)) = self.unless_damaged(rows.next()) else {
                return Ok(());
            };
            take(&Row {
                values,
                columns: &columns,
            })?;
        }
        self.note_damage(format!("{table} never ends"));
        Ok(())
    }

    /// The place of each column. rusqlite's own `column_name` panics on a name that is not UTF-8.
    fn columns_of(&self, table: &str) -> rusqlite::Result<FxHashMap<String, usize>> {
        let mut columns = FxHashMap::default();
        let mut statement = self
            .connection
            .prepare(&format!("PRAGMA table_xinfo({table})"))?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let place: u16 = row.get(0)?;
            columns.extend(text_of(row.get_ref(1)?).map(|name| (name, place.into())));
        }
        Ok(columns)
    }

    /// The table through which all names go.
    pub fn strings(&self) -> Strings<'_> {
        let query = "SELECT value FROM StringIds WHERE id = ?";
        let lookup = self
            .has("StringIds")
            .then(|| self.connection.prepare(query));
        Strings {
            database: self,
            lookup: lookup.and_then(|lookup| self.unless_damaged(lookup)),
        }
    }

    fn unless_damaged<T>(&self, outcome: rusqlite::Result<T>) -> Option<T> {
        outcome
            .map_err(|error| self.note_damage(error.to_string()))
            .ok()
    }

    fn note_damage(&self, cause: String) {
        self.damage.borrow_mut().get_or_insert(cause);
    }
}

/// It may hold a text for every range, so it is asked and never loaded.
pub struct Strings<'d> {
    database: &'d Database,
    lookup: Option<Statement<'d>>,
}

impl Strings<'_> {
    pub fn get(&mut self, id: i64) -> Option<String> {
        let lookup = self.lookup.as_mut()?;
        let mut rows = self.database.unless_damaged(lookup.query([id]))?;
        let row = self.database.unless_damaged(rows.next())??;
        text_of(row.get_ref(0).ok()?)
    }
}

/// A value is `None` where it is null or of another type, and where the release lacks its column.
pub struct Row<'r> {
    values: &'r rusqlite::Row<'r>,
    columns: &'r FxHashMap<String, usize>,
}

impl Row<'_> {
    pub fn number<T: TryFrom<i64>>(&self, column: &str) -> Option<T> {
        self.value(column)?.as_i64().ok()?.try_into().ok()
    }

    /// SQLite has only signed integers, so an address or an id may read as negative.
    pub fn bits(&self, column: &str) -> Option<u64> {
        self.number::<i64>(column).map(|number| number as u64)
    }

    pub fn real(&self, column: &str) -> Option<f64> {
        self.value(column)?.as_f64().ok()
    }

    pub fn text(&self, column: &str) -> Option<String> {
        text_of(self.value(column)?)
    }

    fn value(&self, column: &str) -> Option<ValueRef<'_>> {
        self.values.get_ref(*self.columns.get(column)?).ok()
    }
}

fn text_of(value: ValueRef) -> Option<String> {
    Some(String::from_utf8_lossy(value.as_bytes().ok()?).into_owned())
}
