//! A SQLite store of any earlier schema opens whole.

use std::fs;

use crate::support::*;

const MIGRATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/store/src/migrations/sqlite");
const FROZEN: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/9caa2e2/sqlite/usher.db");

/// Lays out a store with the first `schema` migrations, and fills each of its tables and columns
/// from the frozen store. Returns the tables, with how many rows each has.
fn lay_out(project: &Project, schema: usize) -> Vec<(String, i64)> {
    let database = project.database();
    let mut files: Vec<_> = fs::read_dir(MIGRATIONS).unwrap().map(|e| e.unwrap().path()).collect();
    files.sort();
    for file in &files[..schema] {
        database.execute_batch(&fs::read_to_string(file).unwrap()).unwrap();
    }
    let header = format!("PRAGMA application_id = 1433626738; PRAGMA user_version = {schema}");
    database.execute_batch(&header).unwrap();

    project.write("frozen.db", fs::read(FROZEN).unwrap());
    let attach = format!("ATTACH '{}' AS frozen", project.path("frozen.db").display());
    database.execute_batch(&attach).unwrap();
    let names = |query: &str| -> Vec<String> {
        let mut statement = database.prepare(query).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let fill = |table: String| {
        let columns = names(&format!("SELECT name FROM pragma_table_info('{table}', 'main')"));
        let columns = columns.join(", ");
        let copy = format!(
            "DELETE FROM main.{table}; INSERT INTO main.{table} SELECT {columns} FROM frozen.{table}"
        );
        database.execute_batch(&copy).unwrap();
        let rows = count(project, &table);
        (table, rows)
    };
    names("SELECT name FROM main.sqlite_schema WHERE type = 'table'")
        .into_iter()
        .map(fill)
        .collect()
}

fn count(project: &Project, table: &str) -> i64 {
    let query = format!("SELECT count(*) FROM {table}");
    project.database().query_row(&query, [], |row| row.get(0)).unwrap()
}

#[test]
fn a_store_of_each_earlier_schema_keeps_its_rows_and_serves() {
    for schema in 1..=5 {
        let agent = Agent::ok();
        let thrifty = "thrifty: {key: thrifty-key, budget: {usd: 5, per: lifetime}}";
        let policy = cast(&agent, &["echo"], "").replace("other: {key: other-key}", thrifty);
        let project = Project::new(&policy);
        let tables = lay_out(&project, schema);
        let in_flight = count(&project, "open_attempts");

        assert_eq!(
            each(&project.json(&["keys", "list"])["keys"], "state"),
            json!(["active", "revoked"])
        );
        for (table, rows) in tables {
            match table.as_str() {
                "open_attempts" => assert_eq!(count(&project, &table), 0),
                "ledger" => assert_eq!(count(&project, &table), rows + in_flight),
                _ => assert!(count(&project, &table) >= rows, "schema {schema} lost {table}"),
            }
        }

        let usher = Usher::serve(project);
        let requests = usher.read("requests?caller=thrifty")["requests"].clone();
        assert_eq!(each(&requests, "cost_usd"), json!(vec!["1"; if schema < 3 { 0 } else { 3 }]));
        let statuses = [(); 3].map(|()| usher.chat_as("thrifty-key", &to("echo", "hi")).status);
        assert_eq!(statuses, [200, 200, 402], "schema {schema}");
        usher.task_once(&usher.submit(&to("echo", "hi")), "completed");
        let completed = usher.read("tasks?agent=echo&state=completed");
        let expected = if schema < 5 { 1 } else { 2 };
        assert_eq!(completed["tasks"].as_array().unwrap().len(), expected, "schema {schema}");
    }
}
