package records

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	_ "modernc.org/sqlite" // the driver
)

const queryTimeout = 5 * time.Second

// query returns the query's columns and its row for a key, or nil. It opens the
// database anew, so that a replaced file is seen and no lock outlasts the call.
func query(ctx context.Context, src Source, key any) (fields []string, record map[string]any, err error) {
	path, err := filepath.Abs(src.Path)
	if err == nil {
		_, err = os.Stat(path) // SQLite would not say why it cannot open it.
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read records: %w", err)
	}
	dsn := url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro&_pragma=query_only(1)&_pragma=busy_timeout(2000)&_pragma=temp_store(memory)"} // A worker can make no file.
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", src.Path, err)
	}
	defer db.Close()
	limited, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	fields, record, err = selectOne(limited, db, src.Query, key)
	switch {
	case err == nil:
		return fields, record, nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case limited.Err() != nil:
		err = fmt.Errorf("the query took longer than the limit of %v; index the column that holds the key", queryTimeout)
	}
	return nil, nil, fmt.Errorf("%s: %w", src.Path, err)
}

func selectOne(ctx context.Context, db *sql.DB, text string, key any) ([]string, map[string]any, error) {
	// Only a SELECT fits here, and all its work falls in the first step, which the time limit covers.
	text = "WITH countersign_row AS MATERIALIZED (SELECT * FROM (\n" + strings.TrimRight(text, "; \t\r\n") + "\n) LIMIT 2) SELECT * FROM countersign_row"
	rows, err := db.QueryContext(ctx, text, sql.Named("key", key))
	if err != nil {
		return nil, nil, fmt.Errorf("%w; the source must be a SQLite database, and its query one SELECT with one ? for the key", err)
	}
	defer rows.Close()
	fields, err := rows.Columns()
	if err != nil {
		return nil, nil, err
	}
	for i := range fields {
		fields[i] = fieldName(fields[i])
		name, _, _ := strings.Cut(fields[i], ":") // SQLite calls a second email "email:1".
		if j := slices.Index(fields[:i], name); j >= 0 {
			return nil, nil, fmt.Errorf("columns %d and %d of the query have the same name; rename one with AS", j+1, i+1)
		}
	}
	var record map[string]any
	for rows.Next() {
		if record != nil {
			return nil, nil, fmt.Errorf("%w: the query gives more than one row for a key; make it select by a unique column", ErrRecord)
		}
		record, err = scan(rows, fields)
		if err != nil {
			return nil, nil, err
		}
	}
	if err := rows.Err(); err != nil {
		return nil, nil, err
	}
	// With no argument given, only a query that has no parameter compiles.
	_, err = db.ExecContext(ctx, "EXPLAIN "+text)
	if err == nil {
		return nil, nil, errors.New("the query does not use the key; add a condition such as WHERE id = ?")
	}
	return fields, record, nil
}

func scan(rows *sql.Rows, fields []string) (map[string]any, error) {
	cells := make([]any, len(fields))
	for i := range cells {
		cells[i] = new(any)
	}
	if err := rows.Scan(cells...); err != nil {
		return nil, err
	}
	record := make(map[string]any, len(fields))
	for i, name := range fields {
		value, err := fromSQL(*cells[i].(*any))
		if err != nil {
			return nil, fmt.Errorf("%w: column %d: %w", ErrRecord, i+1, err)
		}
		record[name] = value
	}
	return record, nil
}

// fromSQL gives a cell the type that it would have in JSON Lines.
func fromSQL(cell any) (any, error) {
	switch cell := cell.(type) {
	case int64:
		return json.Number(strconv.FormatInt(cell, 10)), nil
	case float64:
		if math.IsInf(cell, 0) {
			return nil, errors.New("the number is infinite; correct it")
		}
		return json.Number(strconv.FormatFloat(cell, 'f', -1, 64)), nil
	case time.Time:
		return cell.Format(time.RFC3339Nano), nil
	case []byte:
		if !utf8.Valid(cell) {
			return fromSQL(base64.StdEncoding.EncodeToString(cell))
		}
		return fromSQL(string(cell))
	case string:
		if len(cell) > maxRecord {
			return nil, errors.New("the value is longer than the limit of 1 MiB; leave it out of the query")
		}
		text := []byte(strings.TrimSpace(cell))
		if !json.Valid(text) || text[0] != '{' && text[0] != '[' {
			return cell, nil
		}
		var value any
		err := newDecoder(text).Decode(&value)
		if err != nil || deeper(value, maxNesting-1) {
			return nil, errTooDeep
		}
		return value, nil
	}
	return cell, nil
}
