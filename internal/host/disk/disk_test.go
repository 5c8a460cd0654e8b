package disk

import "testing"

func TestWithinGoesByWholeNames(t *testing.T) {
	for path, want := range map[string]bool{"/a": true, "/a/b": true, "/a/..b": true, "/c/d": true, "/ab": false, "/a/../b": false, "/": false, "a": false} {
		if Within(path, "/a", "/c/") != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
	if !Within("/a", "/") || Within("/a") {
		t.Error("everything is within the root, and nothing is within no folder")
	}
}
