//! Every host operator, on every instruction set, against a plain matrix.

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

#[test]
fn sparse_by_rows_and_by_columns() {
    cases(|cx, x| {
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
                let sparse = Sparse::new(cx, x.dim().into(), by_rows, indices, values).unwrap();
                conforms(cx, &PreparedSparse::new(cx, &sparse, x.ncols()).unwrap(), x);
            }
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
            let deviation = noise.cell.sqrt() * (exact[[i, i]].sqrt() + exact[[j, j]].sqrt());
            assert!(error.abs() <= 5.0 * deviation, "{error} at {i}, {j}");
        }
        assert!(noise.cell < 4e-6);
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
        assert_eq!(noise, Noise::default());
        assert!(gram.iter().zip(&x.t().dot(&x)).all(|(found, exact)| (found - exact).abs() <= 3e-7 * exact));
    }
}
