# shellcheck shell=bash
# Lays out an installation. The caller sets root to the repository.

# programs prints the name of each program that is installed, which the simulator never is.
programs() {
	local dir
	for dir in "${root:?}"/cmd/*; do
		if [[ $dir != */simulator ]]; then echo "countersign-${dir##*/}"; fi
	done
}

# lay_out TREE PREFIX BIN NATIVE fills TREE with what belongs below PREFIX. BIN holds the programs.
# NATIVE holds a build of them that runs here, which gives the version and the completions.
lay_out() {
	local tree=$1 prefix=$2 bin=$3 native=$4 name version share=$1/share
	mkdir -p "$tree"/{bin,lib/{countersign,systemd/system,sysusers.d}} \
		"$share"/{man/man1,doc/countersign,bash-completion/completions,fish/vendor_completions.d}
	# Debian's zsh looks in different folders below /usr and /usr/local.
	local zsh=$share/zsh/site-functions
	if [[ $prefix == /usr ]]; then zsh=$share/zsh/vendor-completions; fi
	mkdir -p "$zsh"
	for name in $(programs); do
		install -m 755 "$bin/$name" "$tree/bin/"
		version=$("$native/$name" --version)
		sed "s|@VERSION@|${version#* version }|" "$root/packaging/man/$name.1" >"$share/man/man1/$name.1"
		"$native/$name" completion bash >"$share/bash-completion/completions/$name"
		"$native/$name" completion zsh >"$zsh/_$name"
		"$native/$name" completion fish >"$share/fish/vendor_completions.d/$name.fish"
	done
	for name in countersign countersign-gateway; do
		sed "s|@PREFIX@|$prefix|g" "$root/packaging/$name.service" >"$tree/lib/systemd/system/$name.service"
	done
	sed "s|@PREFIX@|$prefix|g" "$root/packaging/countersign.apparmor" >"$tree/lib/countersign/apparmor"
	install -m 644 "$root/packaging/countersign.sysusers" "$tree/lib/sysusers.d/countersign.conf"
	install -m 755 "$root/packaging/setup" "$tree/lib/countersign/"
	cp -R "$root"/{README.md,SECURITY.md,LICENSE,policy.toml,docs} "$share/doc/countersign/"
	if [[ -d $root/examples ]]; then tar -C "$root" --exclude=node_modules -cf - examples | tar -C "$share/doc/countersign" --no-same-owner -xf -; fi
	chmod -R u=rwX,go=rX "$tree"
}
