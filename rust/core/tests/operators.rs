//! Every host operator, on every instruction set, against a plain matrix. `make memcheck` runs it under valgrind.

use seraplot::ndarray::{Array1, Array2, ArrayView2, Axis, ShapeBuilder, s};
use seraplot::*;

/// Small integers, about half of them zero, which every type holds exactly.
fn sample(rows: usize, columns: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(i, j)| {
        ((i * i * 7 + j * j * 3 + i * j * 11 + i) % 23).saturating_sub(11) as f64
    })
}

#[track_caller]
fn assert_close(found: ArrayView2<f64>, wanted: ArrayView2<f64>, precision: Precision) {
    // The reference adds thousands of terms one by one, in float64.
    let limit = (100.0 * precision.epsilon()).max(1e-12) * wanted.fold(1.0, |most, x| x.abs().max(most));
    assert_eq!(found.dim(), wanted.dim());
    assert!(found.iter().zip(wanted).all(|(a, b)| (a - b).abs() <= limit), "{found} is not {wanted}");
}

fn conforms(cx: &Context, op: &impl Operator<Backend = Cpu>, x: &Array2<f64>) {
    let (precision, mean) = (op.facts().precision, x.mean_axis(Axis(0)).unwrap());
    let (centred, plain) = (x - &mean, Reading::plain(op.facts().precision));
    let about_mean = plain.centred(Centring::about(mean.clone()));
    for (reading, order) in [(&plain, Order::Diagonal), (&plain, Order::Full), (&about_mean, Order::Full)] {
        let (moments, scatter) = (op.moments(cx, reading, order).unwrap(), centred.t().dot(&centred));
        assert_close(
            moments.centre.in_units(None).insert_axis(Axis(0)).view(),
            mean.view().insert_axis(Axis(0)),
            precision,
        );
        match moments.scatter {
            Scatter::Full(found) => assert_close(found.view(), scatter.view(), precision),
            Scatter::Diagonal(found) => assert_close(
                found.insert_axis(Axis(0)).view(),
                scatter.diag().insert_axis(Axis(0)),
                precision,
            ),
        }
    }
    let bound =
        |start, pick: fn(f64, f64) -> f64| x.fold_axis(Axis(0), start, |&bound, &value| pick(bound, value));
    assert_eq!(op.extent(cx).unwrap(), [bound(f64::INFINITY, f64::min), bound(f64::NEG_INFINITY, f64::max)]);

    let scale = Array1::from_shape_fn(x.ncols(), |j| 0.5 + (j % 3) as f64);
    let origin = mean.round();
    let transposable = op.costs(cx, &plain).transposable;
    let in_two_terms = Centre { offset: (&mean - &origin) * &scale, origin };
    let readings = [
        (Centring::None, None, x.clone()),
        (Centring::Implicit(mean.clone().into()), None, centred.clone()),
        (Centring::None, Some(scale.clone()), x * &scale),
        (Centring::Implicit(in_two_terms.clone()), Some(scale.clone()), &centred * &scale),
        (Centring::Explicit(in_two_terms), Some(scale.clone()), &centred * &scale),
    ];
    for (centring, scale, matrix) in readings {
        for transposed in [false, true].into_iter().filter(|&transposed| !transposed || transposable) {
            let reading =
                Reading { centring: centring.clone(), scale: scale.clone(), transposed, ..plain.clone() };
            let a = if transposed { matrix.t() } else { matrix.view() };
            let q = sample(a.ncols(), 9).mapv(f64::cos);
            let image = a.dot(&q);
            assert_close(op.times(cx, &reading, q.view()).unwrap().view(), image.view(), precision);
            for precision in [precision, op.facts().least_precision] {
                let found = op.normal(cx, &Reading { precision, ..reading.clone() }, &q).unwrap();
                assert_close(found.view(), a.t().dot(&image).view(), precision);
            }
            let r = op
                .factor(cx, &reading.in_double(), Some(&op.backend().upload(cx, q.view()).unwrap()))
                .unwrap();
            assert_close(r.t().dot(&r).view(), image.t().dot(&image).view(), Precision::Double);
            if a.ncols() <= 300 {
                let (gram, r) = (a.t().dot(&a), op.factor(cx, &reading.in_double(), None).unwrap());
                if transposable {
                    assert_close(op.gram(cx, &reading).unwrap().matrix.view(), gram.view(), precision);
                }
                assert_close(r.t().dot(&r).view(), gram.view(), Precision::Double);
            }
        }
    }
}

/// Each shape on each instruction set.
fn cases(check: impl Fn(&Context, &Array2<f64>)) {
    for (_, simd) in InstructionSet::available() {
        for [n, p] in [[1, 1], [37, 19], [5, 290], [23, 1100], [4099, 3], [531, 130]] {
            check(&Context::new(3, simd, None), &sample(n, p));
        }
    }
}

#[test]
fn dense_layouts_and_types() {
    cases(|cx, x| {
        let mut fortran = Array2::zeros(x.dim().f());
        fortran.assign(x);
        let (single, bytes) = (x.mapv(|value| value as f32), x.mapv(|value| value as u8));
        // SAFETY: the array is row-major and outlives the view.
        let bytes =
            unsafe { Dense::from_raw(bytes.as_ptr(), x.dim().into(), [x.ncols() as isize, 1], Element::U8) };
        for dense in [x.view().into(), fortran.view().into(), single.view().into(), bytes] {
            conforms(cx, &dense, x);
        }
        let reversed = x.slice(s![..;-1, ..;-2]);
        conforms(cx, &Dense::from(reversed), &reversed.to_owned());
    });
}

/// X by rows and by columns, in both float types.
fn sparse_forms(cx: &Context, x: &Array2<f64>) -> Vec<Sparse<'static>> {
    let mut forms = Vec::new();
    for by_rows in [true, false] {
        let (mut starts, mut positions, mut values) = (vec![0], vec![], vec![]);
        for line in x.axis_iter(Axis(usize::from(!by_rows))) {
            for (position, &value) in (0..).zip(line).filter(|(_, value)| **value != 0.0) {
                positions.push(position);
                values.push(value);
            }
            starts.push(values.len() as i32);
        }
        let single = Values::Single(values.iter().map(|&value| value as f32).collect());
        for values in [single, Values::Double(values.into())] {
            let indices = Indices::Narrow(starts.clone().into(), positions.clone().into());
            forms.push(Sparse::new(cx, x.dim().into(), by_rows, indices, values).unwrap());
        }
    }
    forms
}

#[test]
fn sparse_by_rows_and_by_columns() {
    cases(|cx, x| {
        for sparse in sparse_forms(cx, x) {
            conforms(cx, &PreparedSparse::new(cx, &sparse, x.ncols()).unwrap(), x);
        }
    });
}

#[test]
fn blocks_of_rows() {
    cases(|cx, x| {
        let blocks = x.axis_chunks_iter(Axis(0), x.nrows().div_ceil(3)).map(Dense::from).collect::<Vec<_>>();
        conforms(cx, &RowBlocks::of(&blocks).unwrap(), x);
    });
}

#[track_caller]
fn assert_refused<T>(result: Result<T>) {
    match result {
        Err(Error::Invalid(_)) => {}
        Err(other) => panic!("the error is {other}"),
        Ok(_) => panic!("it was accepted"),
    }
}

/// Lengths that are not this one.
fn other_lengths(len: usize) -> [usize; 4] {
    [0, 1, len - 1, len + 1]
}

/// Readings of X of this shape that each have one vector of the wrong length.
fn misfit_readings([n, p]: [usize; 2]) -> Vec<Reading> {
    let mut readings = Vec::new();
    for plain in [Reading::plain(Precision::Single), Reading::plain(Precision::Double), quantized()] {
        for (rows, columns) in other_lengths(n).into_iter().zip(other_lengths(p)) {
            let (right, wrong) = (|| Array1::ones(p), || Array1::ones(columns));
            let gaps = Gaps { marker: f64::NAN, fill: Fill::Values(wrong()) };
            let weights = RowWeights::of(vec![1.0; rows].into_iter(), 1.0).unwrap();
            readings.extend([
                Reading { scale: Some(wrong()), ..plain.clone() },
                Reading { scale: Some(wrong()), masked: true, ..plain.clone() },
                Reading { scale: Some(wrong()), ..plain.centred(Centring::about(right())) },
                plain.centred(Centring::Explicit(Centre { origin: wrong(), offset: right() })),
                plain.centred(Centring::Implicit(Centre { origin: right(), offset: wrong() })),
                Reading { gaps: Some(gaps.into()), ..plain.clone() },
                Reading { weights: Some(weights), ..plain.clone() },
            ]);
        }
    }
    readings
}

fn passes_refuse_misfits(cx: &Context, op: &impl Operator<Backend = Cpu>) {
    let shape @ [_, p] = op.facts().shape;
    let products = |reading: &Reading, len: usize| {
        let q = Array2::ones((len, 2));
        assert_refused(op.times(cx, reading, q.view()));
        assert_refused(op.normal(cx, reading, &q));
        assert_refused(op.factor(cx, reading, Some(&q)));
        assert_refused(op.residual(cx, reading, q.t()));
    };
    let gap_sums = |reading: &Reading, sums| op.gap_sums(cx, reading, &GapPass { marker: None, sums });
    let plain = Reading::plain(Precision::Double);
    for transposed in [false, true] {
        let columns = plain.oriented(transposed).shape(shape)[1];
        for reading in misfit_readings(shape).iter().map(|reading| reading.oriented(transposed)) {
            products(&reading, columns);
            assert_refused(op.moments(cx, &reading, Order::Diagonal));
            assert_refused(op.moments(cx, &reading, Order::Full));
            assert_refused(op.extent_under(cx, &reading));
            assert_refused(op.gram(cx, &reading));
            assert_refused(op.factor(cx, &reading, None));
            assert_refused(gap_sums(&reading, GapSums::Census));
        }
        other_lengths(columns).into_iter().for_each(|len| products(&plain.oriented(transposed), len));
    }
    for len in other_lengths(p) {
        assert_refused(gap_sums(&plain, GapSums::Factors(Array2::ones((len, 2)))));
        assert_refused(gap_sums(&plain, GapSums::Unrestricted(Array2::eye(len))));
        assert_refused(gap_sums(&plain, GapSums::Unrestricted(Array2::ones((p, len)))));
    }
    assert_refused(op.moments(cx, &plain.oriented(true), Order::Full));
    assert_refused(gap_sums(&plain.oriented(true), GapSums::Census));
}

/// Maps from X of this shape to the k scores on `axes`, which each have one part of the wrong length.
fn misfit_maps(shape: [usize; 2], axes: &Array2<f64>) -> Vec<Affine<'_>> {
    let (k, p) = axes.dim();
    let map = |reading| Affine::product(reading, axes.view().into());
    let plain = map(Reading::plain(Precision::Double));
    let mut maps = Vec::from_iter(misfit_readings(shape).into_iter().map(map));
    maps.push(Affine { weights: axes.slice(s![.., ..p - 1]).into(), ..plain.clone() });
    for len in other_lengths(k) {
        maps.push(Affine { gain: Some(Array1::ones(len)), ..plain.clone() });
        maps.push(Affine { bias: Some(Array1::ones(len)), ..plain.clone() });
    }
    maps
}

fn transforms_refuse_misfits(cx: &Context, rows: &impl Transform, shape @ [n, p]: [usize; 2]) {
    let axes = sample(3, p);
    let refuses = |map: Affine, height: usize| {
        assert_refused(rows.apply(cx, &map, Array2::<f32>::zeros((height, 3)).view_mut().into()));
        assert_refused(rows.apply(cx, &map, Array2::<f64>::zeros((height, 3)).view_mut().into()));
        let form = Quadratic { map, inside: 1.0, outside: 1.0, constant: 0.0, reprojects: false };
        assert_refused(rows.measure(cx, &form, Array2::<f64>::zeros((height, 1)).view_mut().into()));
    };
    misfit_maps(shape, &axes).into_iter().for_each(|map| refuses(map, n));
    for height in other_lengths(n) {
        refuses(Affine::product(Reading::plain(Precision::Double), axes.view().into()), height);
    }
}

fn contributions_refuse_misfits([n, p]: [usize; 2], write: impl Fn(&Contributions, Output) -> Result<()>) {
    let axes = sample(3, p);
    let refuses = |scores, len| {
        let formula = Formula::Standardized { outside: 1.0, projections: 1, gain: Array1::ones(len) };
        assert_refused(write(
            &Contributions { scores, formula },
            Array2::<f64>::zeros((n, p)).view_mut().into(),
        ));
    };
    misfit_maps([n, p], &axes).into_iter().for_each(|scores| refuses(scores, p));
    for len in other_lengths(p) {
        refuses(Affine::product(Reading::plain(Precision::Double), axes.view().into()), len);
    }
}

/// Rows so narrow that they are read in groups, and rows of many vectors.
const MISFIT_SHAPES: [[usize; 2]; 2] = [[4099, 3], [9, 290]];

#[test]
fn dense_data_refuses_wrong_lengths() {
    for shape @ [n, p] in MISFIT_SHAPES {
        let (cx, x) = (&Context::default(), sample(n, p));
        let (single, columns) = (x.mapv(|value| value as f32), sample(p, n));
        for dense in [Dense::from(x.view()), single.view().into(), columns.t().into()] {
            passes_refuse_misfits(cx, &dense);
            transforms_refuse_misfits(cx, &dense, shape);
            contributions_refuse_misfits(shape, |form, out| dense.contributions(cx, form, out));
        }
        let blocks = Vec::from_iter(x.axis_chunks_iter(Axis(0), n.div_ceil(3)).map(Dense::from));
        passes_refuse_misfits(cx, &RowBlocks::of(&blocks).unwrap());
    }
}

#[test]
fn sparse_data_refuses_wrong_lengths() {
    for shape @ [n, p] in MISFIT_SHAPES {
        let cx = &Context::default();
        for sparse in sparse_forms(cx, &sample(n, p)) {
            passes_refuse_misfits(cx, &PreparedSparse::new(cx, &sparse, p).unwrap());
            transforms_refuse_misfits(cx, &sparse, shape);
            contributions_refuse_misfits(shape, |form, out| sparse.contributions(cx, form, out));
        }
    }
}

#[test]
fn incomplete_rows_refuse_wrong_lengths() {
    for shape @ [n, p] in MISFIT_SHAPES {
        let (cx, x) = (&Context::default(), sample(n, p));
        let model = Conditional {
            reading: Reading::plain(Precision::Double),
            loadings: Array2::ones((p, 1)),
            noise_deviation: 1.0,
            constant_units: None,
        };
        let refuses = |model| assert_refused(IncompleteRows::dense(cx, x.view().into(), None, &model));
        misfit_readings(shape)
            .into_iter()
            .for_each(|reading| refuses(Conditional { reading, ..model.clone() }));
        for len in other_lengths(p) {
            refuses(Conditional { loadings: Array2::ones((len, 1)), ..model.clone() });
            refuses(Conditional { constant_units: Some(Array1::ones(len)), ..model.clone() });
        }
        transforms_refuse_misfits(
            cx,
            &IncompleteRows::dense(cx, x.view().into(), None, &model).unwrap(),
            shape,
        );
    }
}

fn quantized() -> Reading {
    Reading { quantized: Some(Dither::default()), ..Reading::plain(Precision::Single) }
}

#[test]
fn quantized_moments_stay_within_their_stated_noise() {
    let x = Array2::from_shape_fn((3001, 1100), |(i, j)| {
        ((i * 1100 + j) as f64).powi(2).sin() as f32 * (1 + j % 5) as f32
    });
    for (_, simd) in InstructionSet::available() {
        let (cx, dense) = (&Context::new(2, simd, None), Dense::from(x.view()));
        if dense.costs(cx, &quantized()).quantized_gram.is_none() {
            continue;
        }
        let noisy = dense.moments(cx, &quantized(), Order::Full).unwrap();
        let noise = noisy.noise;
        let exact = dense.moments(cx, &Reading::plain(Precision::Double), Order::Full).unwrap();
        let (Scatter::Full(noisy), Scatter::Full(exact)) = (noisy.scatter, exact.scatter) else {
            panic!("both are full")
        };
        let errors = noisy - &exact;
        for ((i, j), error) in errors.indexed_iter() {
            let deviation = noise.cell().sqrt() * (exact[[i, i]].sqrt() + exact[[j, j]].sqrt());
            assert!(error.abs() <= 5.0 * deviation, "{error} at {i}, {j}");
        }
        assert!(noise.cell() < 4e-6);
        let shares = errors.pow2().sum_axis(Axis(0)) / (&exact.diag() * noise.row + noise.column);
        let worst = shares.fold(0.0, |worst, &share| share.max(worst));
        assert!((0.4..1.0).contains(&worst), "{worst} of the stated sums");
    }
}

#[test]
fn quantized_products_leave_whole_numbers_exact() {
    // The largest values are near the end of 16 bits, where a float32 sum has few bits left for a dither.
    let x =
        Array2::from_shape_fn((700, 20), |(i, j)| if i == 35 * j { 32_000.0 } else { ((i * j) % 7) as f32 });
    for (_, simd) in InstructionSet::available() {
        let (cx, dense) = (&Context::new(2, simd, None), Dense::from(x.view()));
        if dense.costs(cx, &quantized()).quantized_gram.is_none() {
            continue;
        }
        let Gram { matrix: gram, noise } = dense.gram(cx, &quantized()).unwrap();
        let x = x.mapv(f64::from);
        assert_eq!(noise.cell(), 0.0);
        assert!(gram.iter().zip(&x.t().dot(&x)).all(|(found, exact)| (found - exact).abs() <= 3e-7 * exact));
    }
}

/// Whole numbers from `low` on, with a spread that differs by column.
fn whole_numbers(shape: (usize, usize), low: f64, count: usize) -> Array2<f64> {
    Array2::from_shape_fn(shape, |(i, j)| {
        low + ((i * i * 31 + i * j * 17 + j * j) % 1009 % (1 + count / (1 + j % 3))) as f64
    })
}

/// The scatter of the short side of X, and whether it was summed in integers.
fn scatter_of(cx: &Context, x: Dense, precision: Precision) -> (Array2<f64>, bool) {
    let (plain, [n, p]) = (Reading::plain(precision), x.dim());
    let moments = x.moments(cx, &plain, if n < p { Order::Diagonal } else { Order::Full }).unwrap();
    if let Scatter::Full(scatter) = moments.scatter {
        return (scatter, moments.noise.has_integer_sums);
    }
    let Gram { matrix, noise } =
        x.gram(cx, &plain.centred(Centring::Explicit(moments.centre)).oriented(true)).unwrap();
    (matrix, noise.has_integer_sums)
}

#[test]
fn data_on_a_grid_is_multiplied_as_integers_unless_one_cell_leaves_it() {
    // The range, the divisor, a stray cell that no sample sees, and whether int16 holds all of that.
    let cases = [
        (0.0, 2, 1.0, None, true),
        (-3.0, 6, 1.0, Some(9.0), true),
        (0.0, 255, 255.0, None, true),
        (-128.0, 255, 1.0, Some(700.0), true),
        (30_000.0, 1000, 1.0, None, true),
        (0.0, 255, 255.0, Some(1e-9), false),
        (0.0, 255, 1.0, Some(7e4), false),
    ];
    for (low, count, divisor, stray, is_on_grid) in cases {
        for shape in [(2_601, 67), (70, 2_203)] {
            let mut x = whole_numbers(shape, low, count) / divisor;
            x[[shape.0 - 1, 0]] = stray.unwrap_or(x[[0, 0]]);
            let a = &x - &x.row(0);
            let a = &a - &a.mean_axis(Axis(0)).unwrap();
            let exact = if shape.0 < shape.1 { a.dot(&a.t()) } else { a.t().dot(&a) };
            let columns = x.t().as_standard_layout().into_owned();
            for (name, simd) in InstructionSet::available() {
                let cx = &Context::new(2, simd, None);
                for dense in [x.view(), columns.t()].map(Dense::from) {
                    let (found, is_integer) = scatter_of(cx, dense, Precision::Double);
                    let is_right = |((i, j), cell): ((usize, usize), &f64)| {
                        (cell - exact[[i, j]]).abs() <= 1e-13 * (exact[[i, i]] * exact[[j, j]]).sqrt()
                    };
                    assert!(found.indexed_iter().all(is_right), "{name} {low} {count} {shape:?}");
                    assert!(
                        !name.starts_with("avx") || is_integer == is_on_grid,
                        "{name} {low} {count} {shape:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn integer_sums_move_to_float64_before_they_overflow() {
    for (low, high) in [(0f32, 7f32), (0.0, 255.0), (-2_000.0, 2_000.0)] {
        let x = Array2::from_shape_fn((40_000, 64), |(i, _)| if i % 2 == 0 { low } else { high });
        let exact = 1e4 * f64::from(high - low).powi(2);
        for (name, simd) in InstructionSet::available() {
            let (found, _) = scatter_of(&Context::new(2, simd, None), x.view().into(), Precision::Double);
            assert!(found.iter().all(|&cell| cell == exact), "{name} {high}");
        }
    }
}
