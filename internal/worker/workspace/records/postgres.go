package records

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// queryPostgres is query for PostgreSQL. It connects anew, so that no state outlasts the call.
func queryPostgres(ctx context.Context, src Source, key any) (fields []string, record map[string]any, err error) {
	config, err := pgconn.ParseConfig(src.URL)
	if err != nil {
		return nil, nil, fmt.Errorf("%s is not a URL such as postgres://reader:PASSWORD@db.internal/shop", src.Path) // The cause may quote it.
	}
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", src.Path, err)
	}
	defer conn.Close(ctx)
	fields, record, err = selectRow(ctx, conn, strings.TrimRight(src.Query, "; \t\r\n"), key)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", src.Path, err)
	}
	return fields, record, nil
}

func selectRow(ctx context.Context, conn *pgconn.PgConn, text string, key any) (fields []string, record map[string]any, err error) {
	// It is never committed.
	// guard "records: a query only reads"
	begin := fmt.Sprintf("BEGIN READ ONLY; SET LOCAL statement_timeout = %d", queryTimeout.Milliseconds())
	if _, err := conn.Exec(ctx, begin).ReadAll(); err != nil {
		return nil, nil, err
	}
	fields, err = columnsOf(ctx, conn, text)
	if err != nil {
		return nil, nil, err
	}

	var parameter []byte // NULL, which finds nothing
	if key != nil {
		parameter = fmt.Append(nil, key)
	}
	// A key must come back as it was given, or 01001 would be a second name for record 1001.
	wrapped := fmt.Sprintf("SELECT left(row_to_json(countersign_row)::text, %d), $1::text FROM (\n%s\n) AS countersign_row LIMIT 2", maxRecord, text)
	result := conn.ExecParams(ctx, wrapped, [][]byte{parameter}, nil, nil, nil).Read()
	failure, refused := errors.AsType[*pgconn.PgError](result.Err)
	switch {
	case refused && strings.HasPrefix(failure.Code, "22") && strings.Contains(failure.Where, "$1"): // The key is not of its column's type.
		return fields, nil, nil
	case refused && failure.Code == "57014":
		return nil, nil, fmt.Errorf("the query took longer than the limit of %v; index the column that holds the key", queryTimeout)
	case refused && strings.HasPrefix(failure.Code, "22"): // Its message may quote a value.
		return nil, nil, fmt.Errorf("%w: the query fails on its data, with SQLSTATE %s", ErrRecord, failure.Code)
	case result.Err != nil:
		return nil, nil, result.Err
	case len(result.Rows) == 0 || string(result.Rows[0][1]) != string(parameter):
		return fields, nil, nil
	case len(result.Rows) > 1:
		return nil, nil, fmt.Errorf("%w: the query gives more than one row for a key; select by a unique column, and gather items with json_agg", ErrRecord)
	}

	var row map[string]any
	if err := newDecoder(result.Rows[0][0]).Decode(&row); err != nil || deeper(row, maxNesting) {
		return nil, nil, fmt.Errorf("%w: the row is longer than 1 MiB, or nested more than %d deep; leave some of it out of the query", ErrRecord, maxNesting)
	}
	record = map[string]any{}
	for name, value := range row {
		record[fieldName(name)] = value
	}
	return fields, record, nil
}

// columnsOf checks a query without running it, and returns its fields.
func columnsOf(ctx context.Context, conn *pgconn.PgConn, text string) (fields []string, err error) {
	statement, err := conn.Prepare(ctx, "", "SELECT * FROM (\n"+text+"\n) AS r", nil)
	if err != nil {
		return nil, fmt.Errorf("%w; the query must be one SELECT, with $1 for the key", err)
	}
	if len(statement.ParamOIDs) != 1 {
		return nil, errors.New("the query must use the key, and no other parameter; add a condition such as WHERE id = $1")
	}
	for i, column := range statement.Fields {
		name := fieldName(column.Name)
		if j := slices.Index(fields, name); j >= 0 {
			return nil, fmt.Errorf("columns %d and %d of the query have the same name; rename one with AS", j+1, i+1)
		}
		fields = append(fields, name)
	}
	return fields, nil
}
