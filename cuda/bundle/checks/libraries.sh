# Finds the host's CUDA runtime, cuBLAS, NCCL and torch. check-gpu sources this file.
# shellcheck shell=bash

readonly PLUGIN=$ROOT/lib/twinrank/libtwinrank-cuda.so GPU_GEMM=$ROOT/bin/twinrank-gpu-gemm
# The same as kMinVersion in cuda/src/transport/nccl.cpp.
readonly OLDEST_NCCL=2.26.2

# Only twinrank's programs get the libraries, since the bundled ones might break the host's programs.
with_libraries() { LD_LIBRARY_PATH=$LIBRARY_PATH "$@"; }

program() { with_libraries "$ROOT/bin/$1" "${@:2}"; }

# pythons [CHOSEN]. A virtual environment's Python does not see the system's packages, so the
# system's Python is asked as well.
pythons() {
  local name names=(${VIRTUAL_ENV:+"$VIRTUAL_ENV/bin/python"} ${CONDA_PREFIX:+"$CONDA_PREFIX/bin/python"}
    python3 python /usr/local/bin/python3 /usr/bin/python3)
  [[ -z $1 ]] || names=("$1")
  for name in "${names[@]}"; do command -v -- "$name"; done | awk '!seen[$0]++'
}

# package_folders PYTHON. Only absolute paths count, since Python also lists the working folder.
package_folders() {
  timeout -s KILL 10 "$1" -c 'import sys; print("\n".join(sys.path))' </dev/null 2>/dev/null | grep ^/
}

# Sets PIP_FOLDERS, and TORCH_PYTHON to the first Python that has torch. pip puts CUDA 12's
# libraries in a folder for each package, such as nvidia/cublas/lib, and CUDA 13's in
# nvidia/cu13/lib. NCCL is in nvidia/nccl/lib with both.
search_pythons() {
  local python packages folder
  PIP_FOLDERS=() TORCH_PYTHON=''
  while read -r python; do
    while read -r packages; do
      if [[ -z $TORCH_PYTHON && -e $packages/torch/__init__.py ]]; then TORCH_PYTHON=$python; fi
      for folder in "$packages"/nvidia/*/lib; do
        if [[ -d $folder ]]; then PIP_FOLDERS+=("$folder"); fi
      done
    done < <(package_folders "$python")
  done < <(pythons "$1")
}

# soname FILE STEM: the name under which FILE asks for a library, such as libcudart.so.13.
soname() { ldd "$1" 2>/dev/null | awk -v stem="$2.so" 'index($1, stem) == 1 { print $1; exit }'; }

# resolved FILE STEM: the library that FILE will load, if the dynamic linker finds one.
resolved() {
  with_libraries ldd "$1" 2>/dev/null | sed -n "s|^\s*$2\.so[.0-9]* => \(/.*\) (0x.*|\1|p"
}

# first_file NAME FOLDER...
first_file() {
  local folder
  for folder in "${@:2}"; do
    if [[ -n $1 && -f $folder/$1 ]]; then echo "$folder/$1" && return; fi
  done
  return 1
}

nccl_version() { grep -aos -m 1 'NCCL version [0-9][0-9.]*' "$1" | awk '{ print $3; exit }'; }

# Prints the NCCL that the user chose, or else the first that is new enough, or else the first.
# An old torch brings an NCCL that twinrank refuses, and so does many an old system.
choose_nccl() {
  local folders folder file version files=()
  [[ -z ${TWINRANK_NCCL:-} ]] || { echo "$TWINRANK_NCCL" && return; }
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
  mapfile -t files < <(
    for folder in "${folders[@]}" "${PIP_FOLDERS[@]}" /usr/local/cuda/lib64; do
      [[ -z $folder ]] || first_file libnccl.so.2 "$folder"
    done
    PATH=$PATH:/sbin ldconfig -p 2>/dev/null | sed -n 's/^\s*libnccl\.so\.2 .* => //p'
  )
  for file in "${files[@]}"; do
    version=$(nccl_version "$file")
    if printf '%s\n' "$OLDEST_NCCL" "${version:-$OLDEST_NCCL}" | sort -CV; then
      echo "$file" && return
    fi
  done
  echo "${files[0]:-}"
}

# find_libraries [PYTHON]: sets LIBRARY_PATH for twinrank's programs, and exports TWINRANK_NCCL.
find_libraries() {
  local file name
  search_pythons "$1"
  LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$ROOT/lib/bundled
  for name in "$(soname "$PLUGIN" libcudart)" "$(soname "$GPU_GEMM" libcublas)"; do
    if file=$(first_file "$name" "${PIP_FOLDERS[@]}"); then LIBRARY_PATH+=:${file%/*}; fi
  done
  LIBRARY_PATH+=:/usr/local/cuda/lib64
  TWINRANK_NCCL=$(choose_nccl)
  export TWINRANK_NCCL
}

# describe_library FILE STEM: the library's path, or what is missing.
describe_library() {
  local path folder other
  [[ -e $1 ]] || { echo "not needed, as the bundle has no ${1##*/}" && return; }
  path=$(resolved "$1" "$2")
  [[ -z $path ]] || { echo "$path" && return; }
  echo -n "there is no $(soname "$1" "$2")"
  for folder in "${PIP_FOLDERS[@]}"; do
    for other in "$folder/$2".so.*; do
      [[ ! -e $other ]] || { echo "; $other is for another major version of CUDA" && return; }
    done
  done
  echo
}

describe_libraries() {
  local version
  version=$(nccl_version "$TWINRANK_NCCL")
  echo "CUDA runtime: $(describe_library "$PLUGIN" libcudart)"
  echo "cuBLAS:       $(describe_library "$GPU_GEMM" libcublas)"
  echo "NCCL:         ${TWINRANK_NCCL:-there is no libnccl.so.2}${version:+, version $version}"
  echo "torch:        ${TORCH_PYTHON:+that of }${TORCH_PYTHON:-no Python has it}"
}
