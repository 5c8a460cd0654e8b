package strictjson

// MaxDepth is how deeply lists and objects may be nested in an outsider's JSON that the broker decodes.
const MaxDepth = 512

// Prune returns JSON text with null in place of each list or object that is nested deeper than maxDepth,
// and reports whether there was one. It makes one pass, and does not check that the text is valid.
func Prune(text []byte, maxDepth int) (pruned []byte, tooDeep bool) {
	depth, kept := 0, 0 // text[kept:] is still to be copied
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			depth++
			if depth == maxDepth+1 {
				pruned = append(append(pruned, text[kept:i]...), "null"...)
				kept, tooDeep = len(text), true
			}
		case c == ']' || c == '}':
			if depth == maxDepth+1 {
				kept = i + 1
			}
			depth--
		}
	}
	if !tooDeep {
		return text, false
	}
	return append(pruned, text[kept:]...), true
}
