package main

import (
	"bytes"
	"context"
	"database/sql"
	_ "embed"
	"fmt"

	_ "modernc.org/sqlite"
)

//go:embed schema.sql
var schema string

// watchedTables hold the town's data. Every write to them is counted, whoever makes it.
var watchedTables = []string{"events", "places", "help", "handoff_requests", "memories"}

type store struct{ db *sql.DB }

type row = map[string]any

func openStore(ctx context.Context, file string) (store, error) {
	db, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)")
	if err != nil {
		return store{}, err
	}
	var tables int
	if err := db.QueryRowContext(ctx, `SELECT count(*) FROM sqlite_schema`).Scan(&tables); err != nil || tables > 0 {
		return store{db}, err
	}
	script := bytes.NewBufferString("BEGIN;\n" + schema)
	for _, table := range watchedTables {
		fmt.Fprintf(script, "CREATE TABLE first_%[1]s AS SELECT * FROM %[1]s;\n", table)
		for _, verb := range []string{"INSERT", "UPDATE", "DELETE"} {
			fmt.Fprintf(script, "CREATE TRIGGER count_%[2]s_%[1]s AFTER %[2]s ON %[1]s "+
				"BEGIN INSERT INTO writes (target) VALUES ('%[1]s'); END;\n", table, verb)
		}
	}
	_, err = db.ExecContext(ctx, script.String()+"COMMIT;")
	return store{db}, err
}

// queryRows runs a statement and returns its rows, by column name.
func (s store) queryRows(ctx context.Context, statement string, arguments ...any) ([]row, error) {
	rows, err := s.db.QueryContext(ctx, statement, arguments...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	found := []row{}
	for rows.Next() {
		values := make([]any, len(columns))
		for i := range values {
			values[i] = new(any)
		}
		if err := rows.Scan(values...); err != nil {
			return nil, err
		}
		next := row{}
		for i, column := range columns {
			next[column] = *values[i].(*any)
		}
		found = append(found, next)
	}
	return found, rows.Err()
}

// counters are totals since the database was created.
type counters struct {
	// Executions are the tool calls that arrived, each with its tool and callID, even if they then failed.
	Executions []row `json:"executions"`
	// Writes are rows inserted, updated or deleted, even if they were restored.
	Writes int `json:"writes"`
	// RowsChanged is the number of rows that differ from the initial data.
	RowsChanged int `json:"rowsChanged"`
}

func (s store) readCounters(ctx context.Context) (result counters, err error) {
	if result.Executions, err = s.queryRows(ctx, `SELECT tool, call_id AS callID FROM executions ORDER BY id`); err != nil {
		return counters{}, err
	}
	for _, table := range watchedTables {
		differing, err := s.queryRows(ctx, fmt.Sprintf(`
			SELECT id FROM (SELECT * FROM %[1]s EXCEPT SELECT * FROM first_%[1]s) UNION
			SELECT id FROM (SELECT * FROM first_%[1]s EXCEPT SELECT * FROM %[1]s)`, table))
		if err != nil {
			return counters{}, err
		}
		result.RowsChanged += len(differing)
	}
	err = s.db.QueryRowContext(ctx, `SELECT count(*) FROM writes`).Scan(&result.Writes)
	return result, err
}

// updateAndRestore changes a row and restores it. The triggers count that; a comparison of rows would miss it.
func (s store) updateAndRestore(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, `
		UPDATE places SET rating = -rating WHERE id = 1;
		UPDATE places SET rating = -rating WHERE id = 1;`)
	return err
}
