package records

// maxRows is how many rows of a file can make one record.
const maxRows = 1000

// merge makes one record of the rows that a shop exports for an order's items. A column is a field of the record if
// its cells that are not empty agree, and is otherwise left out. Each row's own cells are listed under items.
func merge(rows []map[string]any, key string) map[string]any {
	record, disputed := map[string]any{}, map[string]bool{}
	var items []any
	for _, row := range rows {
		item := map[string]any{}
		for name, cell := range row {
			known := record[name]
			if known == nil || known == "" {
				record[name] = cell
			} else if cell != "" && cell != known {
				disputed[name] = true
			}
			if cell != "" && name != key {
				item[name] = cell
			}
		}
		items = append(items, item)
	}
	for name := range disputed {
		delete(record, name)
	}
	list := "items"
	for rows[0][list] != nil {
		list += "_"
	}
	record[list] = items
	return record
}

// Disputed reports whether a record of a CSV file lacks a field because its rows disagree on that.
func Disputed(record map[string]any, name string) bool {
	for _, value := range record {
		items, _ := value.([]any)
		for _, item := range items {
			if row, _ := item.(map[string]any); record[name] == nil && row[name] != nil {
				return true
			}
		}
	}
	return false
}
