module countersign/tools/bench/cedar

go 1.26.0

require countersign v0.0.0

require github.com/cedar-policy/cedar-go v1.9.3

require (
	github.com/BurntSushi/toml v1.6.0 // indirect
	github.com/go-json-experiment/json v1.27.2 // indirect
	golang.org/x/exp v0.0.0-20220921023135-46d9e7742f1e // indirect
)

replace countersign => ../../..
