package secret

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSecretIsReadWithoutWhatAnEditorAdds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	for text, want := range map[string]string{"k": "k", "k\n": "k", "\ufeffk \r\n": "k", "": "", "\ufeff\n": ""} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Ref("file:" + path).Read(); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestValueInPlaceOfAReferenceIsNotRepeated(t *testing.T) {
	if got, err := Ref("sk_test_value").Read(); got != "" || err == nil || strings.Contains(err.Error(), "sk_test") {
		t.Errorf("got %q, %v", got, err)
	}
}
