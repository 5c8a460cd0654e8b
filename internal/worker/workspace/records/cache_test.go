package records

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestACanceledLookupDoesNotWaitForAnothersIndexing(t *testing.T) {
	src := Source{Path: filepath.Join(t.TempDir(), "orders.csv"), Key: "id"}
	if err := os.WriteFile(src.Path, []byte("id,total\n1,10.00\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var store Store
	indexing := &cached{}
	indexing.Lock()
	store.files.Store(src, indexing)

	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := store.Lookup(ctx, src, "1"); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	indexing.Unlock()
	if row, err := store.Lookup(t.Context(), src, "1"); err != nil || row["total"] != "10.00" {
		t.Fatalf("got %v, %v", row, err)
	}
}
