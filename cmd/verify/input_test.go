package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestFilesVerifyHoweverTheyWereSaved(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	_, assessment, _ := runApart(nil, "conformance")
	for name, save := range map[string]func(string) string{
		"BOM and CRLF":   func(s string) string { return "\ufeff" + crlf(s) },
		"blank lines":    func(s string) string { return s + "\n \r\n" },
		"no last ending": strings.TrimSpace,
		"PowerShell": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(s))
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			saved := func(name string) string {
				data, err := os.ReadFile(filepath.Join("../../testdata/vectors", name))
				if err == nil {
					err = os.WriteFile(filepath.Join(dir, name), []byte(save(string(data))), 0o600)
				}
				if err != nil {
					t.Fatal(err)
				}
				return filepath.Join(dir, name)
			}
			key := "--key=" + saved("broker.pub")
			since := []string{"--since", saved("first-8.checkpoint"), "--since", saved("receipt.json"), "--since", saved("log-first-3.jsonl")}
			expect(t, nil, append([]string{"log", saved("log.jsonl"), key}, since...), 0, "15 records", "given (3)")
			expect(t, nil, append([]string{"report", saved("log-other-history.jsonl"), key}, since...), 1, "two histories", "This log does not verify")
			expect(t, nil, []string{"log", saved("log-edited.jsonl"), key}, 1, "record 2 (line 2)")
			expect(t, nil, []string{"receipt", saved("receipt.json"), key}, 0, "re_2")
			expect(t, nil, []string{"receipt", saved("receipt-edited.json"), key}, 1, "record 8")
			expect(t, []byte(save(assessment)), []string{"conformance", "--check", "-"}, 0, "valid as")
		})
	}
}

func TestSinceTakesACheckpointPastedFromATerminal(t *testing.T) {
	const vectors = "../../testdata/vectors/"
	signed, err := os.ReadFile(vectors + "first-8.checkpoint")
	if err != nil {
		t.Fatal(err)
	}
	pasted, args := strings.ReplaceAll(string(signed), "\n", "  \n"), []string{"log", vectors + "log.jsonl", "--key", vectors + "broker.pub", "--since", "-"}
	expect(t, []byte(pasted), args, 0, "given (1)")
	expect(t, []byte(strings.Replace(pasted, "\n8", "\n7", 1)), args, 1, "--since", "not as the broker signed it")
}
